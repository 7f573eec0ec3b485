"""What the gateway refuses or marks, so that a control's statement cannot be made untrue unseen."""

from types import SimpleNamespace

import pytest
from sqlalchemy import text

from stockade_gateway.migrations import migrate
from stockade_services import database
from stockade_services.provenance import provenance
from tests.gateway.inprocess.rig import ok
from tests.gateway.inprocess.test_faces import PROTECTION
from tests.gateway.inprocess.test_image_migrations import add
from tests.harness.programs import program
from tests.templates.test_patching import advisory, publish

ADMIN = {"name": "spare", "scopes": ["admin", "sandboxes"]}
EVERY_EIGHT = [f"{first}.0.0.0/8" for first in range(1, 224) if first not in (10, 127)]


async def keyed(rig, response):
    return rig.caller(ok(await response)["api_key"])


async def test_an_operators_key_acts_under_that_name_down_the_chain_and_ends_with_them(rig, org):
    tenant = await keyed(rig, org.post("/v1/keys/claim"))
    leaver = await keyed(rig, rig.operator.post("/v1/operators", json={"name": "leaver"}))
    first = await keyed(rig, leaver.post(f"/v1/orgs/{org.id}/keys", json=ADMIN))
    second = await keyed(rig, first.post("/v1/keys", json=ADMIN))
    sandbox = await second.sandbox()
    (created,) = await rig.events("sandbox.created", org, sandbox)
    assert (created["actor"]["type"], created["actor"]["subject"]) == ("operator_key", "leaver")
    assert (await second.get("/v1/orgs")).status_code == 403
    assert (await second.post("/v1/keys/claim")).status_code == 409
    backup = rig.backup()
    ok(await rig.operator.delete("/v1/operators/leaver"))
    for _ in range(2):
        assert [(await key.get("/v1/me")).status_code for key in (first, second, tenant)] == [401, 401, 200]
        await rig.restore(backup)


async def test_a_claim_ends_every_key_that_an_operator_has_seen(rig, org):
    copy = await keyed(rig, org.post("/v1/keys", json=ADMIN))
    owner = await keyed(rig, org.post("/v1/keys/claim", json={"name": "mine"}))
    assert [(await key.get("/v1/me")).status_code for key in (org, copy)] == [401, 401]
    me = ok(await owner.get("/v1/me"))
    assert (me["type"], me["name"], len(me["scopes"])) == ("api_key", "mine", 3)
    assert ok(await owner.post("/v1/keys", json={"name": "ci"}))["backer_id"] is None

    rescue = await keyed(rig, rig.operator.post(f"/v1/orgs/{org.id}/keys", json=ADMIN))
    ok(await rescue.delete(f"/v1/keys/{me['id']}"))
    ok(await rescue.post("/v1/keys/claim"))
    assert [event["details"]["again"] for event in await rig.events("key.claimed", org)] == [False, True]


async def test_keys_of_the_first_release_get_their_operator(database_url):
    made_by = {"first": "operator:ops", "own": "api_key:first", "spare": "operator:ops"}
    made_by |= {"spare2": "api_key:spare", "spare3": "api_key:spare2", "z": "api_key:own"}

    def old_rows(connection):
        add(connection, "orgs", id="acme", slug="acme", allow_persistent=False)
        add(connection, "operators", id="op_1", name="ops")
        for name, maker in made_by.items():
            add(connection, "api_keys", id=name, name=name, digest=name, org_id="acme", created_by=maker)

    async with database.open_engine(database_url) as engine:
        await migrate(engine, "core_0002")
        async with engine.begin() as connection:
            await connection.run_sync(old_rows)
        await migrate(engine)
        async with engine.connect() as connection:
            backed = await connection.scalars(text("SELECT id FROM api_keys WHERE backer_id = 'op_1'"))
            assert set(backed) == {"first", "spare", "spare2", "spare3"}


async def test_the_default_ceiling_refuses_a_list_that_is_open_in_effect(rig, org):
    user = await keyed(rig, org.post("/v1/keys", json={"name": "plain"}))
    for allow in (EVERY_EIGHT, [f"44.{n}.0.0/16:443" for n in range(200)], ["*.com"], ["*.CO.uk:443"]):
        for refused in (
            await user.post("/v1/sandboxes", json={"egress": {"allow": allow}}),
            await org.put("/v1/egress/policies/wide", json={"allow": allow, "reason": "needed"}),
        ):
            assert (refused.status_code, "open in effect" in refused.text) == (403, True)
    await user.sandbox(egress={"allow": ["44.0.0.0/12", "10.0.0.0/8", "*.example.com"]})


async def test_a_list_from_under_a_higher_ceiling_loses_what_made_it_open(rig, org):
    ceiling = f"/v1/orgs/{org.id}/egress/ceiling"
    ok(await rig.operator.put(ceiling, json={"mode": "open", "reason": "a trial"}))
    narrow = ["example.com", "192.0.2.0/24"]
    wide = {"allow": [*narrow, *EVERY_EIGHT[:9], "*.com"], "reason": "needed"}
    ok(await org.put("/v1/egress/policies/wide", json=wide))
    ok(await org.put("/v1/egress/default", json={"policy": "wide"}))
    ok(await rig.operator.put(ceiling, json={"reason": "the trial is over"}))
    (assigned,) = await rig.events("sandbox.egress_assigned", org, await org.sandbox())
    assert assigned["details"]["allow"] == narrow


async def test_only_the_deployed_branchs_protection_is_recorded(rig, monkeypatch):
    async def record(url):
        return await rig.operator.post("/v1/audit/branch-protection", json=PROTECTION | {"url": url})

    ours = "https://forge.test/api/v3/repos/A/B/branches/main/protection"
    for old, new in (("A/B", "a/other"), ("main", "unused"), ("forge.test", "elsewhere.test")):
        assert (await record(ours.replace(old, new))).status_code == 400
    ok(await record(ours))
    monkeypatch.setitem(provenance(), "repository", None)
    assert "STOCKADE_REPOSITORY" in (await record(ours)).text
    assert [e["resource"]["id"] for e in await rig.events("branch_protection.recorded")] == [
        "a/b/branches/main"
    ]


@pytest.fixture
def scan(rig):
    program("osv-scanner", "see docs/images.md")

    async def scanned(*advisories):
        for family in ("Debian", "PyPI"):
            publish(SimpleNamespace(home=rig.home), family, *advisories)
        generation = ok(await rig.operator.get("/v1/templates/base"))["generation"]
        ok(await rig.operator.post(f"/v1/generations/{generation}/scan"))
        return (await rig.events("template.scanned", "", generation))[-1]["details"]

    return scanned


async def test_a_database_of_2019_is_stale_though_it_was_copied_today(scan):
    found = await scan(advisory("1", "bash", "1") | {"modified": "2019-06-01T00:00:00Z"})
    assert (found["result"], found["database_at"][:10]) == ("stale", "2019-06-01")


async def test_the_guest_kernel_and_the_agent_are_scanned(scan):
    fixed_long_ago = advisory("0", "linux", "6.1.1-1")
    found = await scan(
        fixed_long_ago,
        advisory("1", "linux", "99"),
        advisory("2", "busybox", "9:9"),
        advisory("3", "libffi", "99"),
    )
    packages = {finding["package"] for finding in found["findings"] if finding["package"].endswith(")")}
    assert packages == {f"{name} (from the host)" for name in ("linux", "busybox", "libffi")}
    assert "TEST-0" not in {finding["advisory"] for finding in found["findings"]}
    assert (found["result"], len(found["kernels"])) == ("findings", 1)
