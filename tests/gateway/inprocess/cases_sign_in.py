"""Identity providers, people and workloads."""

from tests.gateway.inprocess.cases import case, exempt
from tests.gateway.inprocess.rig import ok
from tests.sign_in.stand_in import PROVIDER, RULE, StandIn, exchange

PROVIDERS = "SELECT id FROM sign_in_providers WHERE org_id = :org"
PEOPLE = "SELECT blocked FROM people WHERE org_id = :org"
RULES = "SELECT id FROM workload_rules WHERE org_id = :org"
KEYS = "SELECT id FROM api_keys WHERE org_id = :org AND revoked_at IS NULL ORDER BY id"

exempt("It keeps its state in the browser.", "POST /console/sign-in/provider")
exempt("It hands over a session that is recorded already.", "POST /v1/sessions/terminal")


async def claim(org):
    key = ok(await org.post("/v1/keys/claim"))["api_key"]
    org.headers["Authorization"] = f"Bearer {key}"


async def member(rig, org):
    await claim(org)
    return await (await StandIn(rig, org).set_up()).sign_in("ada")


@case("PUT /v1/identity-provider", "identity_provider.saved", PROVIDERS)
async def set_provider(rig, org):
    await claim(org)
    StandIn(rig, org)
    return lambda: org.put("/v1/identity-provider", json=PROVIDER)


@case("DELETE /v1/identity-provider", "identity_provider.deleted", PROVIDERS)
async def delete_provider(rig, org):
    await member(rig, org)
    return lambda: org.delete("/v1/identity-provider")


@case("DELETE /v1/people/{person}", "person.removed", KEYS)
async def remove_person(rig, org):
    await member(rig, org)
    return lambda: org.delete("/v1/people/ada@corp.test")


@case("POST /v1/people/{person}/readmit", "person.readmitted", PEOPLE)
async def readmit_person(rig, org):
    await member(rig, org)
    ok(await org.delete("/v1/people/ada@corp.test"))
    return lambda: org.post("/v1/people/ada@corp.test/readmit")


@case("DELETE /v1/sessions/current", "key.revoked", KEYS)
async def end_session(rig, org):
    session = await member(rig, org)
    return lambda: session.delete("/v1/sessions/current")


@case("PUT /v1/workloads/{name}", "workload.saved", RULES)
async def save_rule(rig, org):
    await claim(org)
    return lambda: org.put("/v1/workloads/ci", json=RULE)


@case("DELETE /v1/workloads/{name}", "workload.deleted", RULES)
async def delete_rule(rig, org):
    await claim(org)
    ok(await org.put("/v1/workloads/ci", json=RULE))
    return lambda: org.delete("/v1/workloads/ci")


@case("POST /v1/sessions/workload", "workload_token.exchanged", KEYS)
async def exchange_token(rig, org):
    await claim(org)
    rule = ok(await org.put("/v1/workloads/ci", json=RULE))
    return lambda: exchange(rig, rule["id"])
