"""Policies and secrets reach running sandboxes, and a restore opens nothing again."""

import pytest

from stockade_gateway.core.principal import Principal
from stockade_gateway.egress import outcomes
from stockade_gateway.secrets.injection import AUTHORITY_PATH, BUNDLE_PATH
from stockade_services.errors import Unavailable
from tests.gateway.inprocess.images import BuildHost
from tests.gateway.inprocess.rig import ok, running_rig, until
from tests.gateway.inprocess.services import DESTROYED


@pytest.fixture
async def rig():
    async with running_rig(BuildHost) as made:
        yield made


async def save(org, name, *allow, **fields):
    return ok(
        await org.put(f"/v1/egress/policies/{name}", json={"allow": allow, "reason": "needed", **fields})
    )


async def set_secret(org, name, value):
    ok(await org.put(f"/v1/secrets/{name}", json={"host": f"{name}.test", "value": value}))


def enforced(rig, sandbox):
    return [entry.destination for entry in rig.host.specs[sandbox].egress.allow]


async def test_a_sandbox_gets_its_allow_list_with_the_credential_and_the_trust_that_git_needs(rig, org):
    await set_secret(org, "git", "Bearer one")
    sandbox = await org.sandbox(egress={"allow": ["*.good.test"], "secrets": ["git"]})
    spec, files = rig.host.specs[sandbox], rig.host.files
    assert enforced(rig, sandbox) == ["*.good.test", "git.test:443"]
    assert [(one.host, one.value) for one in spec.egress.credentials] == [("git.test", "Bearer one")]
    assert spec.env["SSL_CERT_FILE"] == BUNDLE_PATH
    assert files[sandbox, AUTHORITY_PATH] in files[sandbox, BUNDLE_PATH]
    assert not [data for data in files.values() if b"Bearer one" in data or b"PRIVATE KEY" in data]
    (assigned,) = await rig.events("sandbox.egress_assigned", org)
    assert assigned["details"]["allow"] == enforced(rig, sandbox)

    asked = {"destination": "https://git.other.test/repo.git", "sandbox_id": sandbox}
    verdict = ok(await org.post("/v1/egress/check", json=asked))
    assert (verdict["allowed"], verdict["rule"]) == (False, "no-entry")
    await set_secret(org, "git", "Bearer two")
    assert [one.value for one in spec.egress.credentials] == ["Bearer two"]


async def test_a_change_that_a_host_missed_is_delivered_after_a_restart_and_recorded_once(rig, org):
    await save(org, "ci", "a.test", "b.test")
    sandbox = await org.sandbox(egress="ci")
    rig.host.faults["SetEgress"] = Unavailable("netd is down.")
    await save(org, "ci", "a.test")
    assert not ok(await org.get(f"/v1/sandboxes/{sandbox}/egress"))["in_force"]
    await rig.stop()
    rig.host.faults.clear()
    await rig.start()
    await until(lambda: enforced(rig, sandbox) == ["a.test"], "the delivery")
    await rig.settled()
    assert ok(await org.get(f"/v1/sandboxes/{sandbox}/egress"))["in_force"]
    (changed,) = await rig.events("sandbox.egress_changed", org)
    assert (changed["details"]["cause"], changed["actor"]["type"]) == ("policy_saved", "operator_key")


async def test_a_restore_keeps_every_later_policy_default_ceiling_and_binding(rig, org):
    await save(org, "reused", "a.test")
    ok(await org.delete("/v1/egress/policies/reused"))
    for name in ("ci", "dropped", "reused"):
        await save(org, name, "a.test", "b.test")
    ok(await org.put("/v1/egress/default", json={"policy": "ci"}))
    follower, named, inline = [await org.sandbox() for _ in range(3)]
    backup = rig.backup()

    await save(org, "ci", "a.test")
    ok(await org.delete("/v1/egress/policies/dropped"))
    ok(await org.put("/v1/egress/default", json={"policy": "deny-all"}))
    ok(await org.put(f"/v1/sandboxes/{named}/egress", json={"egress": "deny-all"}))
    own = {"allow": ["c.test"], "limits": {"connections": 3}}
    ok(await org.put(f"/v1/sandboxes/{inline}/egress", json={"egress": own}))
    ceiling = {"allow": ["a.test", "b.test", "c.test"], "limits": {"connections": 9}, "reason": "agreed"}
    ok(await rig.operator.put(f"/v1/orgs/{org.id}/egress/ceiling", json=ceiling))

    async def state():
        settings = ok(await org.get("/v1/egress"))
        assert (await org.get("/v1/egress/policies/dropped")).status_code == 404
        policies = [ok(await org.get(f"/v1/egress/policies/{name}")) for name in ("ci", "reused")]
        return (
            (settings["default_policy"], settings["ceiling"]["limits"]),
            [entry["destination"] for entry in settings["ceiling"]["allow"]],
            {p["name"]: (p["version"], [entry["destination"] for entry in p["allow"]]) for p in policies},
            [ok(await org.get(f"/v1/sandboxes/{one}/egress")) for one in (follower, named, inline)],
        )

    async def is_as_before():
        return await state() == before

    before = await state()
    await rig.restore(backup)
    await until(is_as_before, "the replayed policies")
    assert [enforced(rig, one) for one in (follower, named, inline)] == [["a.test"], [], ["c.test"]]
    assert enforced(rig, await org.sandbox(egress="ci")) == ["a.test"]


async def test_after_a_restore_a_replaced_secret_is_disabled_until_it_is_set_again(rig, org):
    for name, value in (("kept", "first"), ("kept", "same"), ("replaced", "leaked"), ("deleted", "gone")):
        await set_secret(org, name, value)
    await save(org, "ci", secrets=["kept", "replaced"])
    sandbox = await org.sandbox(egress="ci")
    backup = rig.backup()
    await set_secret(org, "replaced", "fresh")
    ok(await org.delete("/v1/secrets/deleted"))

    def injected():
        return [one.value for one in rig.host.specs[sandbox].egress.credentials]

    lost = await rig.restore(backup)
    assert ["replaced" in sentence for sentence in lost if "disabled" in sentence] == [True]
    listed = {one["name"]: one["disabled"] for one in ok(await org.get("/v1/secrets"))}
    assert listed == {"kept": False, "replaced": True}
    keys = "SELECT owner_id FROM data_keys WHERE owner_id LIKE 'sec%' AND wrapped IS NOT NULL"
    assert len(await rig.sql(keys)) == 1
    await until(lambda: injected() == ["same"], "the sandbox to lose the secret")
    assert (await org.post("/v1/sandboxes", json={"egress": "ci"})).json()["code"] == "secret_disabled"

    await set_secret(org, "replaced", "again")
    assert injected() == ["same", "again"]


async def test_a_key_that_cannot_read_the_log_sees_how_a_sandbox_ended_and_what_it_was_denied(
    rig, org, monkeypatch
):
    key = rig.caller(ok(await org.post("/v1/keys", json={"name": "ci"}))["api_key"])
    sandbox, other = await org.sandbox(), await org.sandbox()
    path, host = f"/v1/sandboxes/{sandbox}/outcome", Principal.system(org.id, org.slug).caller
    facts = {"port": 443, "protocol": "tcp", "rule": "deny-all", "policy": "deny-all", "count": 2}
    for source, name in ((sandbox, "a.test"), (sandbox, "b.test"), (other, "c.test"), (sandbox, "a.test")):
        rig.host.record(host, "egress.denied", source, destination=name, **facts)
    alive = ok(await key.get(path))
    assert [(one["destination"], one["attempts"]) for one in alive["denials"]] == [
        ("a.test", 4),
        ("b.test", 2),
    ]
    assert alive["denials"][0]["command"].endswith(f"a.test --sandbox {sandbox}")
    assert (alive["ending"], alive["truncated"]) == (None, False)

    rig.host.record(host, "sandbox.destroyed", sandbox, "crashed", cause="out_of_memory")
    rig.host.update(sandbox, state=DESTROYED, end_reason="crashed")
    await until(lambda: rig.sql("SELECT 1 FROM sandboxes WHERE end_reason = 'crashed'"))
    monkeypatch.setattr(outcomes, "MAX_RECORDS", 2)
    ended = ok(await key.get(path))
    assert (ended["ending"], ended["cause"]) == (f"The sandbox {sandbox} crashed.", "out_of_memory")
    assert ended["truncated"] and [one["attempts"] for one in ended["denials"]] == [2, 2]
    assert (await key.get("/v1/audit/events")).status_code == 403
    assert (await (await rig.new_org()).get(path)).status_code == 404
