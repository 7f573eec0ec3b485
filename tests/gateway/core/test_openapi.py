import json
import os
import socket
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jsonschema
import pytest

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance"
)


def test_the_document_names_each_operation_once_and_its_errors_as_they_are(stack):
    document = stack.request("GET", "/openapi.json").json()
    operations = [operation for methods in document["paths"].values() for operation in methods.values()]
    names = Counter(operation["operationId"] for operation in operations)
    assert [name for name, count in names.items() if count > 1] == []
    assert all(
        "422" not in operation["responses"] and "4XX" in operation["responses"] for operation in operations
    )
    described = document["components"]["schemas"]["Error"]["required"]
    assert sorted(stack.request("GET", "/v1/sandboxes/none").json()) == sorted(described)


def objects_of(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from objects_of(each)


def test_replies_that_no_model_makes_have_the_documented_fields(stack):
    document, (org, client) = stack.request("GET", "/openapi.json").json(), stack.new_org()
    for each in objects_of(document):
        if each.get("type") == "object":
            says_nothing = not each.keys() & {"properties", "patternProperties"}
            assert each.get("additionalProperties", says_nothing) is not True, each

    def checked(method, route, at=None, **options):
        reply = stack.request(method, route.format_map(at or {}), org.api_key, **options).raise_for_status()
        described = document["paths"][route][method.lower()]["responses"][str(reply.status_code)]
        schema = described["content"]["application/json"]["schema"]
        jsonschema.Draft202012Validator({**schema, "components": document["components"]}).validate(
            reply.json()
        )
        return reply.json()

    with stack.sandbox(client=client) as sandbox:
        generation = checked("GET", "/v1/sandboxes/{sandbox_id}", {"sandbox_id": sandbox.id})["generation"]
    stack.wait_for_event("sandbox.destroyed", org.api_key)
    checked("GET", "/v1/audit/traces/{id}", {"id": sandbox.id})
    for suffix in ("", "/sbom"):
        checked("GET", "/v1/generations/{generation}" + suffix, {"generation": generation})
    soon = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    checked(
        "POST",
        "/v1/audit/samples",
        json={"from": "2020-01-01T00:00:00Z", "to": soon, "count": 1, "seed": "a"},
    )
    checked("GET", "/v1/evidence/assessment")
    assert checked("GET", "/v1/evidence/access", params={"to": soon})["access_review"]
    item = checked("GET", "/v1/evidence/poam", params={"to": soon})["items"][0]["id"]
    asked = {"item": item, "kind": "false-positive", "by": "Ada", "reason": "A test.", "expires_at": soon}
    at = {"deviation_id": checked("POST", "/v1/evidence/deviations", json=asked)["id"]}
    checked(
        "POST",
        "/v1/evidence/deviations/{deviation_id}/decisions",
        at,
        json={"decision": "withdrawn", "by": "Ada"},
    )


@pytest.mark.soak
@pytest.mark.timeout(3000)
def test_schemathesis_finds_no_server_error_and_no_breach_of_the_schema(brisk, tmp_path):
    org, client = brisk.new_org(max_sandboxes=4)
    (_, key), (operator,) = client.keys.list(), brisk.operator.operators.list()
    with socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        sandbox, expendable = (client.sandboxes.create(ttl_seconds=3000) for _ in range(2))
        given = {
            "api_key": org.api_key,
            "operator_key": brisk.access.operator_key,
            "sandbox": sandbox.id,
            "expendable": expendable.id,
            "process": sandbox.start("echo done").id,
            "spare_org": brisk.new_org()[0].id,
            "spared": [
                *(org.id, org.slug, key.id, key.prefix, sandbox.info.host),
                *(brisk.access.org_id, brisk.access.org, operator.id, operator.name),
            ],
            "dead_end": dead_end.getsockname()[1],
        }
        hooks = Path(__file__).with_name("fuzzing_hooks.py")
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{brisk.url}/openapi.json"),
            *("--checks", CHECKS, "--phases", "examples,coverage,fuzzing", "--max-examples", "10"),
            *("--seed", "1", "--request-timeout", "120", "--suppress-health-check", "all", "--no-shrink"),
        ]
        environment = {**os.environ, "FUZZING": json.dumps(given), "SCHEMATHESIS_HOOKS": str(hooks)}
        try:
            run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            served = brisk.request("GET", "/v1/audit/events", org.api_key, params={"event": "sandbox.exec"})
        finally:
            brisk.request("DELETE", f"/v1/orgs/{org.id}", brisk.access.operator_key)
    print(run.stdout[-100_000:], run.stderr[-3000:])
    assert run.returncode == 0
    assert served.is_success and len(served.text.splitlines()) > 10, (
        "it lost its key or never reached the guest"
    )
