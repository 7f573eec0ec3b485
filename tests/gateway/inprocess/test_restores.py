"""A restore loosens nothing of who may do what, and says what it could not bring back."""

from stockade_gateway.core.principal import Principal
from tests.gateway.inprocess.rig import ok, running_rig


async def test_what_was_revoked_removed_or_lowered_stays_so(rig, org):
    early, late = [ok(await org.post("/v1/keys", json={"name": name})) for name in ("early", "late")]
    leaver = rig.caller(ok(await rig.operator.post("/v1/operators", json={"name": "leaver"}))["api_key"])
    glass = ok(await leaver.post(f"/v1/orgs/{org.id}/break-glass", json={"reason": "an outage"}))
    doomed = await rig.new_org()
    backup = rig.backup()
    ok(await org.delete(f"/v1/keys/{early['id']}"))
    ok(await rig.operator.delete("/v1/operators/leaver"))
    ok(await rig.operator.delete(f"/v1/orgs/{doomed.id}"))
    limits = {"max_sandboxes": 1, "max_ttl_seconds": 60, "region": "eu", "requests_per_second": 500}
    ok(await rig.operator.patch(f"/v1/orgs/{org.id}", json=limits))
    ok(await rig.operator.put("/v1/hosts/host-001/drain"))
    rig.auditd.down = True  # So this one's event is only in the database that the restore replaces.
    ok(await org.delete(f"/v1/keys/{late['id']}"))

    assert await rig.restore(backup) == []
    for caller in (*(rig.caller(key["api_key"]) for key in (early, late, glass)), leaver, doomed):
        assert (await caller.get("/v1/me")).status_code == 401
    assert limits.items() <= ok(await rig.operator.get(f"/v1/orgs/{org.id}")).items()
    assert [host["state"] for host in ok(await rig.operator.get("/v1/hosts"))] == ["draining"]


async def test_it_names_what_was_made_since_and_still_existed(rig, org):
    sandbox = await org.sandbox()
    backup = rig.backup()
    ok(await org.post("/v1/keys", json={"name": "ci"}))
    ok(await org.delete(f"/v1/keys/{ok(await org.post('/v1/keys', json={'name': 'passing'}))['id']}"))
    snapshot = ok(await org.post(f"/v1/sandboxes/{sandbox}/snapshots"))["id"]
    newcomer = await rig.new_org()

    of_org = [
        f"API keys of {org.slug}, made after the backup: ci.",
        f"Snapshots of {org.slug}, made after the backup: {snapshot}.",
    ]
    assert await rig.restore(backup) == [
        *of_org,
        f"Orgs of the platform, made after the backup: {newcomer.slug}.",
    ]
    (alert,) = await rig.events("alert.raised", org)
    assert (alert["outcome"]["reason"], alert["details"]["lost"]) == ("settings_rolled_back", of_org)


async def test_keys_that_were_replaced_are_replaced_again(kms):
    async with running_rig(keys={"kms": kms.access}) as rig:
        own, rotated, plain = [await rig.new_org() for _ in range(3)]
        before = [ok(await org.get("/v1/encryption")) for org in (own, rotated, plain)]
        backup, key = rig.backup(), kms.new_key()
        root_file = rig.home.state("gateway") / "root.key"
        old_root = root_file.read_bytes()
        ok(await own.put("/v1/encryption/kms-key", json={"kms_key_id": key}))
        ok(await rotated.post("/v1/encryption/rotate"))
        ok(await rig.operator.post("/v1/encryption/rotate-root"))

        await rig.stop()
        root_file.write_bytes(old_root)
        assert await rig.restore(backup) == []
        after = [ok(await org.get("/v1/encryption")) for org in (own, rotated, plain)]
        assert (after[0]["customer_managed"], after[0]["root_key_id"]) == (True, key)
        assert [one["org_key_version"] for one in after] == [2, 2, 1]
        assert after[2]["root_key_id"] != before[2]["root_key_id"]


async def test_a_sandbox_that_woke_or_crashed_since_has_ended_and_one_whose_wake_failed_has_not(rig, org):
    woken, unwoken, crashed = [await org.sandbox() for _ in range(3)]
    for sandbox in (woken, unwoken):
        ok(await org.post(f"/v1/sandboxes/{sandbox}/hibernate"))
    await rig.settled()
    backup, system = rig.backup(), Principal.system(org.id, org.slug).caller
    ok(await org.post(f"/v1/sandboxes/{woken}/wake"))
    for event in ("sandbox.woken", "sandbox.wake_failed"):
        rig.host.record(system, event, unwoken, snapshot_id=rig.host.sandboxes[unwoken].hibernated_as)
    rig.host.record(system, "sandbox.destroyed", crashed, "crashed")
    del rig.host.sandboxes[crashed]

    assert [woken in sentence for sentence in await rig.restore(backup)] == [True]
    assert [one["id"] for one in ok(await org.get("/v1/sandboxes"))] == [unwoken]
    assert len(await rig.events("sandbox.destroyed", resource=crashed)) == 1
