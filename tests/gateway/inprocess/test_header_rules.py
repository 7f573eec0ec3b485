"""E2B's header rules, which are secrets of one sandbox."""

import pytest

from tests.gateway.inprocess.images import BuildHost
from tests.gateway.inprocess.rig import ok, running_rig

KEYS = "SELECT owner_id FROM data_keys WHERE owner_id LIKE 'sec_%' AND wrapped IS NOT NULL"


@pytest.fixture
async def rig():
    async with running_rig(BuildHost) as made:
        yield made


def network(value, host="api.test", header="Authorization"):
    rules = {host: [{"transform": {"headers": {header: value}}}]}
    return {"allowOut": ["api.test"], "rules": rules}


async def create(org, asked, **fields):
    return ok(await org.post("/sandboxes", json={"network": asked, **fields}))["sandboxID"]


def injected(rig, sandbox):
    return [(one.host, one.header, one.value) for one in rig.host.specs[sandbox].egress.credentials]


async def test_a_rule_serves_its_sandbox_alone_and_is_shredded_with_it(rig, org):
    sandbox = await create(org, network("Bearer hush"))
    ok(await org.post(f"/sandboxes/{sandbox}/pause"))
    ok(await org.post(f"/sandboxes/{sandbox}/connect"))
    assert injected(rig, sandbox) == [("api.test", "Authorization", "Bearer hush")]
    (assigned,) = await rig.events("sandbox.egress_assigned", org)
    (name,) = assigned["details"]["secrets"]
    assert name == "authorization@api.test:443"

    assert ok(await org.get("/v1/secrets")) == []
    assert (await org.post("/v1/sandboxes", json={"egress": {"secrets": [name]}})).status_code == 404
    (fork,) = ok(await org.post(f"/sandboxes/{sandbox}/fork"))
    snapshot = ok(await org.post(f"/sandboxes/{sandbox}/snapshots"))["snapshotID"]
    for copy in (fork["sandbox"]["sandboxID"], await org.sandbox(from_snapshot=snapshot)):
        assert injected(rig, copy) == []
        ok(await org.delete(f"/sandboxes/{copy}"))
    shown = [(await org.get(f"{face}/sandboxes/{sandbox}")).text for face in ("", "/v1")]
    assert "hush" not in str([shown, rig.auditd.log, await rig.sql("SELECT settings FROM sandboxes")])

    assert len(await rig.sql(KEYS)) == 1
    ok(await org.delete(f"/sandboxes/{sandbox}"))
    await rig.settled()
    assert await rig.sql(KEYS) == []


async def test_a_rule_allows_no_host_and_overrides_the_orgs_secret(rig, org):
    sandbox = await create(org, network("mine", host="other.test"))
    assert [one.destination for one in rig.host.specs[sandbox].egress.allow] == ["api.test"]
    assert injected(rig, sandbox) == []
    ok(await org.put("/v1/secrets/api", json={"host": "api.test", "value": "the org's"}))
    ok(await org.put("/v1/egress/policies/usual", json={"secrets": ["api"]}))
    ok(await org.put("/v1/egress/default", json={"policy": "usual"}))
    own = await create(org, {"rules": network("mine", header="authorization")["rules"]})
    plain = await create(org, {})
    ok(await org.put("/v1/secrets/api", json={"host": "api.test", "value": "renewed"}))
    assert [injected(rig, each)[0][2] for each in (own, plain)] == ["mine", "renewed"]
    assert len(injected(rig, own)) == 1


async def test_rules_need_no_grant_and_cannot_be_set_where_the_caller_may_not_go(rig, org):
    ok(await org.put("/v1/secrets/api", json={"host": "api.test", "value": "the org's"}))
    guarded = await org.sandbox(egress={"secrets": ["api"]})
    other = rig.caller(
        ok(await org.post("/v1/keys", json={"name": "ci", "scopes": ["sandboxes"]}))["api_key"]
    )
    own = await create(other, network("one"))
    ok(await other.put(f"/sandboxes/{own}/network", json=network("two")))
    assert (await other.put(f"/sandboxes/{guarded}/network", json=network("three"))).status_code == 403
    assert [injected(rig, each)[0][2] for each in (own, guarded)] == ["two", "the org's"]
    assert len(await rig.sql(KEYS)) == 2


async def test_an_update_replaces_the_rules_and_a_restore_brings_no_old_value_back(rig, org):
    sandbox, untouched = await create(org, network("one")), await create(org, network("kept"))
    path = f"/sandboxes/{sandbox}/network"
    assert (await org.put(path, json={**network("no"), "allowOut": ["*.com"]})).status_code == 403
    assert injected(rig, sandbox)[0][2] == "one"
    ok(await org.put(path, json=network("two")))
    backup = rig.backup()
    assert await rig.restore(backup) == []
    assert injected(rig, sandbox)[0][2] == "two" and len(await rig.sql(KEYS)) == 2
    ok(await org.put(path, json={"allowOut": ["api.test"]}))
    assert injected(rig, sandbox) == []
    (lost,) = await rig.restore(backup)
    await rig.settled()
    assert sandbox in lost and injected(rig, sandbox) == [] and len(await rig.sql(KEYS)) == 1
    assert injected(rig, untouched)[0][2] == "kept"


async def test_a_refusal_names_its_cause_and_leaves_no_key(rig, org):
    many = {f"h{n}.test": [{"transform": {"headers": {"A": "b"}}}] for n in range(33)}
    for asked, complaint in (
        ({"network": network("hush", host="*.api.test")}, "wildcard"),
        ({"network": network("hush\r\nHost: other")}, "one line"),
        ({"network": network("hush", header="Host")}, "header's name"),
        ({"network": network("${e2b.identity.tokens.aws}")}, "placeholders"),
        ({"network": {"rules": many}}, "32 headers"),
        ({"network": network("hush"), "templateID": "none"}, "not in the registry"),
    ):
        refused = await org.post("/sandboxes", json=asked)
        assert refused.is_client_error and complaint in refused.text and "hush" not in refused.text
    assert await rig.sql(KEYS) == []
