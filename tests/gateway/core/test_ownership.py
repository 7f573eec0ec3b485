"""Walks the API's own description, so that a new route is covered without being listed here."""

import re

import pytest

NOT_AN_ORGS = ("/v1/orgs/", "/v1/operators/", "/v1/hosts/")
"""Routes for operators, which refuse any org's key."""
COSTLY_TO_MAKE = re.compile(
    "/v1/(templates|generations|findings|advisories|evidence/(packs|deviations)|audit/webhooks|people|workloads)/"
)
"""The tests of each of these features show that its own are private."""
VALID = {"cmd": "true", "signal": "SIGTERM", "path": "/etc/hostname", "port": 8000, "egress": "deny-all"}
"""Values for fields where the schema alone does not say what is accepted."""
ONE_OF_A_CHOICE = ("cmd", "app_id")


@pytest.fixture(scope="module")
def document(stack):
    return stack.request("GET", "/openapi.json").json()


@pytest.fixture(scope="module")
def owned(stack):
    """One org's things, by the path segment that comes before their ids."""
    # Its one sandbox fills its quota, so the deploy and the database cost no guest.
    org, client = stack.new_org(max_sandboxes=1, allow_persistent=True)

    def make(path, method="POST", **body):
        return stack.request(method, path, org.api_key, json=body).raise_for_status().json()

    with stack.sandbox(client=client) as sandbox:
        snapshot, key = sandbox.snapshot(), client.keys.create("spare")
        things = {
            "sandboxes": sandbox.id,
            "traces": sandbox.id,
            "processes": sandbox.start("sleep 600").id,
            "snapshots": snapshot.id,
            "deletions": client.snapshots.delete(sandbox.snapshot().id),
            "keys": key.id,
            "tokens": key.prefix,
            "events": stack.wait_for_event("sandbox.created", org.api_key)["event_id"],
            "holds": make("/v1/audit/holds", reason="a dispute")["id"],
            "policies": make("/v1/egress/policies/private", "PUT", mode="deny-all")["name"],
            "secrets": make("/v1/secrets/private", "PUT", host="api.good.test", value="hush")["name"],
            "volumes": make("/v1/volumes", name="private", size_mb=16)["name"],
            "apps": client.apps.create("private", "https://git.test/private.git", env={"KEPT": "yes"}).id,
            "deploys": client.apps.deploy("private", wait=False).id,
            "env": "KEPT",
            "databases": client.databases.create(size="unstarted", storage_mb=256, wait=False).id,
            "grants": sandbox.id,
        }
        yield org, things
        assert len(sandbox.processes()) == 1 and client.snapshots.get(snapshot.id)
        assert stack.request("GET", "/v1/me", key.api_key).is_success
        assert [deploy.id for deploy in client.apps.deploys(things["apps"])] == [things["deploys"]]
        client.apps.delete(things["apps"])
        client.databases.delete(things["databases"])


def _operations(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield method.upper(), path, operation


def _example(document, schema, name=""):
    """The least value that the schema takes."""
    if name in VALID:
        return VALID[name]
    if "$ref" in schema:
        return _example(document, document["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
    if "anyOf" in schema:
        return _example(document, schema["anyOf"][0])
    if schema.get("type") == "object":
        fields = schema.get("properties", {})
        wanted = [
            field for field in fields if field in schema.get("required", ()) or field in ONE_OF_A_CHOICE
        ]
        return {field: _example(document, fields[field], field) for field in wanted}
    return schema.get(
        "enum", [{"integer": 1, "number": 1, "boolean": False, "array": []}.get(schema.get("type"), "a")]
    )[0]


def _call(stack, document, method, path, operation, key, ids):
    body = operation.get("requestBody", {}).get("content", {}).get("application/json")
    query = [one for one in operation.get("parameters", ()) if one["in"] == "query" and one["required"]]
    return stack.request(
        method,
        re.sub(r"([\w-]+)/\{\w+\}", lambda found: f"{found[1]}/{ids.get(found[1], 1)}", path),
        key,
        params={one["name"]: _example(document, one["schema"], one["name"]) for one in query},
        json=_example(document, body["schema"]) if body else None,
    )


def test_another_orgs_id_gets_the_same_404_as_an_unknown_one_on_every_route(stack, document, owned):
    _, things = owned
    stranger, _ = stack.new_org()
    unknown = {kind: name[:-4] + "2222" for kind, name in things.items()}
    walked, faults = 0, []
    for method, path, operation in _operations(document):
        makes_its_own = method == "PUT" and path.endswith("/{name}")
        if "{" not in path or makes_its_own or COSTLY_TO_MAKE.match(path):
            continue
        foreign, absent = (
            _call(stack, document, method, path, operation, stranger.api_key, ids)
            for ids in (things, unknown)
        )
        walked += 1
        if path.startswith(NOT_AN_ORGS):
            if foreign.status_code != 403:
                faults.append((method, path, foreign.text))
            continue
        kind = re.search(r"([\w-]+)/\{", path)[1]
        if kind not in things:
            faults.append((method, path, f"the fixture `owned` makes no {kind}"))
        elif (foreign.status_code, absent.status_code) != (404, 404):
            faults.append((method, path, foreign.text))
        elif foreign.json()["error"].replace(things[kind], unknown[kind]) != absent.json()["error"]:
            faults.append((method, path, foreign.text, absent.text))
    assert walked > 40 and not faults, "\n".join(map(str, faults))


def test_the_same_ids_are_found_by_their_owner(stack, document, owned):
    org, things = owned
    for path in (
        "/v1/sandboxes/{sandbox_id}/processes/{process_id}",
        "/v1/sandboxes/{sandbox_id}/fs/stat",
        "/v1/snapshots/{snapshot_id}",
        "/v1/deletions/{deletion_id}",
        "/v1/volumes/{name}",
        "/v1/apps/{app_id}/deploys/{deploy_id}",
        "/v1/databases/{database_id}/grants",
        "/v1/egress/policies/{name}",
        "/v1/audit/events/{event_id}/proof",
    ):
        assert _call(
            stack, document, "GET", path, document["paths"][path]["get"], org.api_key, things
        ).is_success


def test_no_list_shows_another_orgs_things_and_none_can_be_used_in_a_create(stack, document, owned):
    org, things = owned
    stranger, _ = stack.new_org()
    for method, path, operation in _operations(document):
        if method == "GET" and "{" not in path:
            text = _call(stack, document, method, path, operation, stranger.api_key, {}).text
            assert not [name for name in (org.id, *things.values()) if f'"{name}"' in text], path
    for body in ({"from_snapshot": things["snapshots"]}, {"volumes": [{"name": things["volumes"]}]}):
        assert stack.request("POST", "/v1/sandboxes", stranger.api_key, json=body).status_code == 404


def test_every_route_under_v1_wants_a_key(stack, document, owned):
    replies = {
        (method, path): _call(stack, document, method, path, operation, "none", owned[1]).status_code
        for method, path, operation in _operations(document)
        if path.startswith("/v1/") and path not in ("/v1/sessions/terminal", "/v1/sessions/workload")
    }
    assert {route: status for route, status in replies.items() if status != 401} == {}
