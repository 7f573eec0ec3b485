"""Egress policies, secrets and grants."""

from tests.gateway.inprocess.cases import case, exempt
from tests.gateway.inprocess.rig import ok

POLICIES = "SELECT name, version FROM egress_policies WHERE org_id = :org AND deleted_at IS NULL"
SETTINGS_ROW = "SELECT org_id FROM egress_settings WHERE org_id = :org"
SECRETS = "SELECT id FROM secrets WHERE org_id = :org"
GRANTS = "SELECT id FROM access_grants WHERE org_id = :org"
BINDINGS = "SELECT id FROM sandboxes WHERE org_id = :org AND CAST(settings AS TEXT) LIKE '%a.test%'"
POLICY, SECRET = {"allow": ["a.test"], "reason": "needed"}, {"host": "api.test", "value": "Bearer one"}

exempt("It only explains a decision.", "POST /v1/egress/check")


@case("PUT /v1/egress/policies/{name}", "egress_policy.saved", POLICIES)
async def save_policy(rig, org):
    return lambda: org.put("/v1/egress/policies/ci", json=POLICY)


@case("DELETE /v1/egress/policies/{name}", "egress_policy.deleted", POLICIES)
async def delete_policy(rig, org):
    ok(await org.put("/v1/egress/policies/ci", json=POLICY))
    return lambda: org.delete("/v1/egress/policies/ci")


@case("PUT /v1/egress/default", "egress_default.changed", SETTINGS_ROW)
async def set_default(rig, org):
    ok(await org.put("/v1/egress/policies/ci", json=POLICY))
    return lambda: org.put("/v1/egress/default", json={"policy": "ci"})


@case("PUT /v1/orgs/{org}/egress/ceiling", "egress_ceiling.changed", SETTINGS_ROW)
async def set_ceiling(rig, org):
    return lambda: rig.operator.put(f"/v1/orgs/{org.id}/egress/ceiling", json=POLICY)


@case("PUT /v1/sandboxes/{sandbox_id}/egress", "sandbox.egress_changed", BINDINGS)
async def change_sandbox_egress(rig, org):
    sandbox = await org.sandbox()
    return lambda: org.put(f"/v1/sandboxes/{sandbox}/egress", json={"egress": POLICY})


@case("PUT /v1/secrets/{name}", "secret.saved", SECRETS)
async def replace_secret(rig, org):
    ok(await org.put("/v1/secrets/token", json=SECRET))
    return lambda: org.put("/v1/secrets/token", json=SECRET)


@case("DELETE /v1/secrets/{name}", "secret.deleted", SECRETS)
async def delete_secret(rig, org):
    ok(await org.put("/v1/secrets/token", json=SECRET))
    return lambda: org.delete("/v1/secrets/token")


@case("POST /v1/grants", "grant.added", GRANTS)
async def add_grant(rig, org):
    ok(await org.put("/v1/secrets/token", json=SECRET))
    return lambda: org.post("/v1/grants", json={"resource": "secret:token", "grantee": "everyone"})


@case("DELETE /v1/grants/{grant_id}", "grant.removed", GRANTS)
async def remove_grant(rig, org):
    ok(await org.put("/v1/secrets/token", json=SECRET))
    (grant,) = ok(await org.get("/v1/grants"))
    return lambda: org.delete(f"/v1/grants/{grant['id']}")
