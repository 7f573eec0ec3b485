import json
import secrets

import pytest

from tests.harness.programs import eventually


@pytest.fixture
def operator(stack):
    body = {"name": f"on-call-{secrets.token_hex(3)}"}
    return stack.request("POST", "/v1/operators", stack.access.operator_key, json=body).json()


def _break_glass(stack, operator, org, **fields):
    body = {"reason": "ticket 7: a stuck job", **fields}
    return stack.request("POST", f"/v1/orgs/{org.slug}/break-glass", operator["api_key"], json=body)


def test_an_operator_reaches_a_sandbox_only_by_break_glass_and_on_the_tenants_record(stack, operator):
    org, client = stack.new_org()
    with stack.sandbox(client=client) as named, stack.sandbox(client=client) as other:

        def run(sandbox, key):
            return stack.request("POST", f"{sandbox.path}/exec", key, json={"cmd": "echo in"})

        assert run(named, operator["api_key"]).status_code == 403
        assert _break_glass(stack, operator, org, reason="  ").status_code == 400
        assert _break_glass(stack, operator, org, expires_in_seconds=10**6).status_code == 400
        grant = _break_glass(stack, operator, org, sandbox_id=named.id).json()
        key = grant["api_key"]

        answer = run(named, key)
        assert answer.json()["stdout"] == "in\n"
        assert run(other, key).status_code == 404
        assert [found["id"] for found in stack.request("GET", "/v1/sandboxes", key).json()] == [named.id]
        for method, path in [
            ("POST", "/v1/sandboxes"),
            ("POST", f"{named.path}/fork"),
            ("POST", f"{named.path}/snapshots"),
            ("GET", "/v1/snapshots"),
            ("GET", "/v1/keys"),
            ("GET", "/v1/orgs"),
        ]:
            assert stack.request(method, path, key).status_code == 403, path

        (opened,) = stack.events(org.api_key, event="break_glass.opened")
        assert opened["details"]["reason"] == "ticket 7: a stuck job" and opened["details"]["expires_at"]
        (used,) = stack.events(org.api_key, event="break_glass.used", request=answer.headers["X-Request-Id"])
        ran = stack.wait_for_event("sandbox.exec", org.api_key, resource=named.id)
        for event in (opened, used, ran):
            assert (event["actor"]["type"], event["actor"]["subject"]) == ("operator", operator["name"])

        client.keys.revoke(grant["id"])
        assert run(named, key).status_code == 401


def test_break_glass_ends_with_its_time_and_with_its_operator(stack, operator):
    org, _ = stack.new_org()
    brief = _break_glass(stack, operator, org, expires_in_seconds=0.2).json()["api_key"]
    lasting = _break_glass(stack, operator, org).json()["api_key"]
    eventually(lambda: stack.request("GET", "/v1/sandboxes", brief).status_code == 401, "the expiry")
    assert stack.request("GET", "/v1/sandboxes", lasting).status_code == 200
    assert stack.request("DELETE", f"/v1/operators/{operator['name']}", stack.access.operator_key).is_success
    for key in (lasting, operator["api_key"]):
        assert stack.request("GET", "/v1/me", key).status_code == 401
    again = stack.request("POST", "/v1/operators", stack.access.operator_key, json={"name": operator["name"]})
    assert again.status_code == 409


def test_a_key_that_an_operator_mints_is_in_the_tenants_log(stack, operator):
    org, _ = stack.new_org()
    key = stack.request("POST", f"/v1/orgs/{org.id}/keys", operator["api_key"], json={"name": "spare"}).json()
    event = stack.wait_for_event("key.created", org.api_key, resource=key["id"])
    assert event["actor"]["subject"] == operator["name"] and event["details"]["minted_by_operator"]
    assert key["created_by"] == f"operator:{operator['name']}"


def test_operators_and_break_glass_by_command(stack):
    org, _ = stack.new_org()
    added = json.loads(stack.cli("operator", "add", f"night-{org.slug}", "--json").stdout)
    arguments = ("operator", "break-glass", org.slug, "--reason", "an outage", "--minutes", "1", "--json")
    key = json.loads(stack.cli(*arguments, env={"STOCKADE_OPERATOR_KEY": added["api_key"]}).stdout)
    assert stack.request("GET", "/v1/me", key["api_key"]).json()["name"] == added["name"]
    stack.operator.operators.remove(added["name"])
    assert added["name"] not in [one.name for one in stack.operator.operators.list()]
