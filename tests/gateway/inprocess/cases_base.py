"""Identity, keys, hosts, deletions and sandboxes."""

import secrets
from datetime import timedelta

from stockade_services.aws import aws_client
from tests.gateway.inprocess.cases import case
from tests.gateway.inprocess.rig import ok, until

KEYS = "SELECT id, revoked_at FROM api_keys WHERE org_id = :org ORDER BY id"
OPERATORS = "SELECT id, removed_at FROM operators ORDER BY id"
HOSTS = "SELECT id, state, region FROM hosts ORDER BY id"
ORG_KEY = "SELECT org_id FROM org_keys WHERE org_id = :org AND version > 1"
STARTED = "SELECT id FROM sandboxes WHERE org_id = :org AND started_at IS NOT NULL ORDER BY id"
STATES = "SELECT id, status FROM sandboxes WHERE org_id = :org ORDER BY id"
SNAPSHOTS = "SELECT id FROM snapshots WHERE org_id = :org AND status = 'ready' AND kind = 'snapshot'"


@case("POST /v1/keys", "key.created", KEYS)
async def create_key(rig, org):
    return lambda: org.post("/v1/keys", json={"name": "ci"})


@case("POST /v1/keys/claim", "key.claimed", KEYS)
async def claim_key(rig, org):
    return lambda: org.post("/v1/keys/claim")


@case("POST /v1/me/tokens", "key.created", KEYS)
async def create_token(rig, org):
    return lambda: org.post("/v1/me/tokens", json={"label": "ci"})


@case("POST /v1/orgs/{org}/keys", "key.created", KEYS)
async def mint_key(rig, org):
    return lambda: rig.operator.post(f"/v1/orgs/{org.id}/keys", json={"name": "ci"})


@case("DELETE /v1/keys/{key}", "key.revoked", KEYS)
async def revoke_key(rig, org):
    key = ok(await org.post("/v1/keys", json={"name": "ci"}))
    return lambda: org.delete(f"/v1/keys/{key['id']}")


@case("DELETE /v1/me/tokens/{key}", "key.revoked", KEYS)
async def revoke_token(rig, org):
    key = ok(await org.post("/v1/keys", json={"name": "ci"}))
    return lambda: org.delete(f"/v1/me/tokens/{key['prefix']}")


@case("POST /v1/orgs", "org.created", "SELECT count(*) FROM orgs")
async def create_org(rig, org):
    return lambda: rig.operator.post("/v1/orgs", json={"name": f"another {org.slug}"})


@case("PATCH /v1/orgs/{org}", "org.changed", "SELECT max_sandboxes FROM orgs WHERE id = :org")
async def change_org(rig, org):
    return lambda: rig.operator.patch(f"/v1/orgs/{org.id}", json={"max_sandboxes": 3})


@case("DELETE /v1/orgs/{org}", "org.terminated", "SELECT terminated_at FROM orgs WHERE id = :org")
@case("DELETE /v1/orgs/{org}", "key.revoked", KEYS)
async def terminate_org(rig, org):
    return lambda: rig.operator.delete(f"/v1/orgs/{org.id}")


@case("POST /v1/orgs/{org}/break-glass", "break_glass.opened", KEYS)
async def break_glass(rig, org):
    return lambda: rig.operator.post(f"/v1/orgs/{org.id}/break-glass", json={"reason": "an outage"})


@case("POST /v1/operators", "operator.created", OPERATORS)
async def create_operator(rig, org):
    return lambda: rig.operator.post("/v1/operators", json={"name": org.slug})


@case("DELETE /v1/operators/{name}", "operator.removed", OPERATORS)
@case("DELETE /v1/operators/{name}", "key.revoked", KEYS)
async def remove_operator(rig, org):
    leaver = rig.caller(ok(await rig.operator.post("/v1/operators", json={"name": org.slug}))["api_key"])
    ok(await leaver.post(f"/v1/orgs/{org.id}/break-glass", json={"reason": "an outage"}))
    return lambda: rig.operator.delete(f"/v1/operators/{org.slug}")


@case("POST /v1/encryption/rotate", "org_key.rotated", ORG_KEY)
async def rotate_org_key(rig, org):
    return lambda: org.post("/v1/encryption/rotate")


@case("DELETE /v1/encryption/kms-key", "org_key.changed", ORG_KEY)
async def use_platform_key(rig, org):
    return lambda: org.delete("/v1/encryption/kms-key")


@case("PUT /v1/encryption/kms-key", "org_key.changed", ORG_KEY)
async def use_kms_key(rig, org):
    key = aws_client("kms", rig.settings.keys.kms).create_key()["KeyMetadata"]["Arn"]
    return lambda: org.put("/v1/encryption/kms-key", json={"kms_key_id": key})


@case(
    "POST /v1/encryption/rotate-root",
    "root_key.rotated",
    "SELECT root_key_id FROM org_keys WHERE org_id = :org "
    "UNION ALL SELECT kind FROM jobs WHERE kind = 'root_rotation'",
)
async def rotate_root(rig, org):
    await rig.sql("DELETE FROM jobs WHERE kind = 'root_rotation'")
    # Each org's key is a commit of its own, and one org shows as much as hundreds.
    await rig.sql("UPDATE org_keys SET wrapped = NULL")
    ok(await org.get("/v1/encryption"))
    return lambda: rig.operator.post("/v1/encryption/rotate-root")


async def _spare_host(rig, org):
    """Given to this org, so that no other case's sandbox lands on it."""
    name = rig.add_host().name
    return name, {"id": name, "address": "10.0.0.1", "dedicated_org": org.id}


async def _added_host(rig, org):
    name, body = await _spare_host(rig, org)
    ok(await rig.operator.post("/v1/hosts", json=body))
    return name


@case("POST /v1/hosts", "host.added", HOSTS, fleet=True)
async def add_host(rig, org):
    _, body = await _spare_host(rig, org)
    return lambda: rig.operator.post("/v1/hosts", json=body)


@case("PATCH /v1/hosts/{host_id}", "host.changed", HOSTS)
async def change_host(rig, org):
    await rig.sql("UPDATE hosts SET region = ''")
    return lambda: rig.operator.patch("/v1/hosts/host-001", json={"region": secrets.token_hex(4)})


@case("PUT /v1/hosts/{host_id}/drain", "host.changed", HOSTS)
async def drain_host(rig, org):
    await rig.sql("UPDATE hosts SET state = 'active' WHERE id = 'host-002'")
    return lambda: rig.operator.put("/v1/hosts/host-002/drain")


@case("DELETE /v1/hosts/{host_id}/drain", "host.changed", HOSTS)
async def reopen_host(rig, org):
    ok(await rig.operator.put("/v1/hosts/host-002/drain"))
    return lambda: rig.operator.delete("/v1/hosts/host-002/drain")


@case("DELETE /v1/hosts/{host_id}", "host.removed", HOSTS, fleet=True)
async def remove_host(rig, org):
    name = await _added_host(rig, org)
    ok(await rig.operator.put(f"/v1/hosts/{name}/drain"))
    return lambda: rig.operator.delete(f"/v1/hosts/{name}")


@case("POST /v1/hosts/{host_id}/decommission", "host.decommissioned", STATES)
@case("POST /v1/hosts/{host_id}/decommission", "sandbox.destroyed", STATES)
async def decommission_host(rig, org):
    sandbox = await org.sandbox()
    await rig.sql("UPDATE sandboxes SET host_id = :org WHERE id = :id", org=org.id, id=sandbox)
    rig.host.sandboxes.pop(sandbox)
    hosts = rig.gateway.hosts
    hosts._started_at -= timedelta(seconds=rig.settings.lost_after_seconds)
    await until(lambda: hosts.is_silent(org.id))
    return lambda: rig.operator.post(f"/v1/hosts/{org.id}/decommission", json={"reason": "It burnt."})


@case("POST /v1/sandboxes", "sandbox.created", STARTED, by_host=True)
async def create_sandbox(rig, org):
    return lambda: org.post("/v1/sandboxes", json={})


@case("DELETE /v1/sandboxes/{sandbox_id}", "sandbox.destroyed", STATES, by_host=True)
async def delete_sandbox(rig, org):
    sandbox = await org.sandbox()
    return lambda: org.delete(f"/v1/sandboxes/{sandbox}")


@case("DELETE /v1/sandboxes/{sandbox_id}", "sandbox.destroyed", STATES)
@case("DELETE /v1/sandboxes/{sandbox_id}", "deletion.requested", STATES)
@case("DELETE /v1/sandboxes/{sandbox_id}", "snapshot.deleted", SNAPSHOTS)
async def delete_hibernated_sandbox(rig, org):
    sandbox = await org.sandbox()
    ok(await org.post(f"/v1/sandboxes/{sandbox}/snapshots"))
    ok(await org.post(f"/v1/sandboxes/{sandbox}/hibernate"))
    return lambda: org.delete(f"/v1/sandboxes/{sandbox}")


@case(
    "PATCH /v1/sandboxes/{sandbox_id}/lifecycle",
    "sandbox.deadline_changed",
    "SELECT expires_at FROM sandboxes WHERE org_id = :org",
    by_host=True,
)
async def change_lifecycle(rig, org):
    sandbox = await org.sandbox()
    return lambda: org.patch(f"/v1/sandboxes/{sandbox}/lifecycle", json={"ttl_seconds": 999})


def _step(verb, event, probe, first=None, body=None, **options):
    async def step(rig, org):
        sandbox = await org.sandbox()
        if first:
            ok(await org.post(f"/v1/sandboxes/{sandbox}/{first}"))
        return lambda: org.post(f"/v1/sandboxes/{sandbox}/{verb}", json=body)

    case(f"POST /v1/sandboxes/{{sandbox_id}}/{verb}", event, probe, by_host=True, **options)(step)


_step("pause", "sandbox.paused", STATES)
_step("resume", "sandbox.resumed", STATES, first="pause")
_step("hibernate", "sandbox.hibernated", STATES)
_step("wake", "sandbox.woken", STATES, first="hibernate")
_step("fork", "sandbox.created", STARTED)
_step("fork-tree", "sandbox.created", STARTED, body={"count": 2})
_step("snapshots", "snapshot.created", SNAPSHOTS, undone_by="snapshot.deleted")


@case("POST /v1/sandboxes/{sandbox_id}/promote", "sandbox.destroyed", STATES, by_host=True)
async def promote_fork(rig, org):
    children = ok(await org.post(f"/v1/sandboxes/{await org.sandbox()}/fork-tree", json={"count": 2}))[
        "children"
    ]
    return lambda: org.post(f"/v1/sandboxes/{children[0]['id']}/promote", json={"cleanup_siblings": True})


@case("DELETE /v1/snapshots/{snapshot_id}", "snapshot.deleted", SNAPSHOTS)
async def delete_snapshot(rig, org):
    snapshot = ok(await org.post(f"/v1/sandboxes/{await org.sandbox()}/snapshots"))
    return lambda: org.delete(f"/v1/snapshots/{snapshot['id']}")
