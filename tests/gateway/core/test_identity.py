import json
import secrets

import pytest

from stockade import errors
from tests.harness.programs import eventually


@pytest.fixture(scope="module")
def tenant(stack):
    return stack.new_org()


def test_a_key_is_shown_once_and_stored_only_as_a_hash(stack, tenant):
    org, client = tenant
    key = client.keys.create("ci")
    secret = key.api_key.removeprefix(key.prefix)
    assert stack.request("GET", "/v1/me", key.api_key).json()["name"] == "ci"
    listed = stack.request("GET", "/v1/keys", org.api_key).text
    assert key.id in listed and secret not in listed
    created = stack.wait_for_event("key.created", org.api_key, resource=key.id)
    assert created["details"]["scopes"] == ["sandboxes"] and not created["details"]["minted_by_operator"]
    stored = b"".join(
        path.read_bytes()
        for service in ("gateway", "auditd", "logs")
        for path in (stack.home.path / service).glob("*")
        if path.is_file()
    )
    assert key.id.encode() in stored and secret.encode() not in stored


@pytest.mark.parametrize("scope", ["sandboxes", "audit", "admin"])
def test_a_scope_opens_its_own_routes_and_no_others(stack, tenant, scope):
    org, client = tenant
    key = client.keys.create(scope, scopes=[scope])
    routes = {"sandboxes": "/v1/sandboxes", "audit": "/v1/audit/events", "admin": "/v1/keys", "": "/v1/orgs"}
    for needed, route in routes.items():
        assert stack.request("GET", route, key.api_key).status_code == (200 if needed == scope else 403), (
            route
        )
    assert stack.wait_for_event("auth.denied", org.api_key, resource=key.id)["outcome"]["status"] == "denied"


def test_a_revoked_or_expired_key_fails_and_its_org_hears_of_it(stack, tenant):
    org, client = tenant
    revoked, expired = client.keys.create("gone"), client.keys.create("brief", expires_in_days=0.2 / 86_400)
    assert stack.request("GET", "/v1/me", revoked.api_key).status_code == 200
    client.keys.revoke(revoked.prefix)
    client.keys.revoke(revoked.id)
    assert stack.request("GET", "/v1/me", revoked.api_key).json()["code"] == "key_revoked"
    eventually(lambda: stack.request("GET", "/v1/me", expired.api_key).status_code == 401, "the expiry")
    for key, reason in ((revoked, "key_revoked"), (expired, "key_expired")):
        assert (
            stack.wait_for_event("auth.failed", org.api_key, resource=key.id)["outcome"]["reason"] == reason
        )
    assert len(stack.events(org.api_key, event="key.revoked", resource=revoked.id)) == 1


def test_an_unknown_key_is_recorded_without_the_key(stack):
    offered = f"stk_{secrets.token_hex(24)}"
    reply = stack.request("GET", "/v1/sandboxes", offered)
    assert (reply.status_code, reply.json()["code"]) == (401, "invalid_key")
    event = stack.wait_for_event("auth.failed", stack.access.operator_key, request=reply.json()["request_id"])
    assert (event["actor"]["type"], event["actor"]["source_ip"]) == ("anonymous", "127.0.0.1")
    assert offered[4:] not in json.dumps(event)


def test_an_org_cannot_take_a_used_name_and_any_script_gives_a_slug(stack, tenant):
    with pytest.raises(errors.Conflict, match=tenant[0].slug):
        stack.operator.orgs.create(tenant[0].slug.upper())
    assert stack.operator.orgs.create("Café  Müller & Co.").slug == "cafe-muller-co"
    assert stack.operator.orgs.create("株式会社").name == "株式会社"


def test_an_orgs_limits_refuse_a_create_and_the_refusal_is_recorded(stack):
    org, client = stack.new_org(max_ttl_seconds=60, max_sandboxes=0)
    attempts = {
        "ttl_too_long": {"ttl_seconds": 61},
        "persistent_not_allowed": {"persistent": True},
        "sandbox_quota": {},
    }
    for code, body in attempts.items():
        refusal = stack.request("POST", "/v1/sandboxes", org.api_key, json=body).json()
        assert refusal["code"] == code
        event = stack.wait_for_event("sandbox.refused", org.api_key, request=refusal["request_id"])
        assert event["outcome"]["reason"] == code
    stack.operator.orgs.update(org.slug, max_sandboxes=1, allow_persistent=True)
    assert stack.wait_for_event("org.changed", org.api_key)["details"]["previous"]["max_sandboxes"] == 0
    with stack.sandbox(client=client, persistent=True) as sandbox:
        assert sandbox.info.persistent and sandbox.info.expires_at is None
        assert sandbox.set_lifecycle(persistent=False).ttl_seconds == 60
        assert stack.request("POST", f"{sandbox.path}/fork", org.api_key).json()["code"] == "sandbox_quota"


def test_the_command_sets_limits_and_shows_use_against_them(stack):
    org, client = stack.new_org()
    assert stack.cli("org", "update", org.slug, "--max-disk-mb", 100).returncode == 0
    client.volumes.create("data", size_mb=64)
    rows = json.loads(stack.cli("org", "usage", org.slug, "--json").stdout)
    assert {"resource": "disk_mb", "used": 64, "limit": 100} in rows
    assert client.orgs.usage().disk_mb.used == 64
    client.volumes.delete("data")
