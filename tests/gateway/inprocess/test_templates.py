"""Builds, their cache, rollouts and removal as jobs; and the registry after an outage or a restore."""

import json

import pytest

from stockade_gateway.templates.building import builder
from stockade_services.errors import InvalidArgument, Unavailable
from tests.gateway.inprocess.images import BuildHost, add_finding, built, ended, start_build, states
from tests.gateway.inprocess.rig import ok, running_rig, until

STEPS = "FROM scratch\nRUN one\nRUN two\n"


@pytest.fixture
async def rig():
    async with running_rig(BuildHost, templates={"upkeep_seconds": 0.2}) as made:
        query = "SELECT id FROM generations WHERE template = 'builder' AND state = 'approved'"
        await until(lambda: made.sql(query), "the builder")
        yield made


async def test_with_auditd_down_a_policy_and_an_acceptance_take_effect_and_are_recorded_later(rig, org):
    finding = await add_finding(rig, await built(org))
    rig.auditd.down = True
    ok(await org.put("/v1/template-policy", json={"approval": "manual"}))
    ok(await org.post(f"/v1/findings/{finding}/accept", json={"reason": "Not reachable.", "days": 1}))
    assert ok(await org.get("/v1/template-policy"))["approval"] == "manual"
    assert [one["status"] for one in ok(await org.get("/v1/findings?template=web"))] == ["accepted"]
    rig.auditd.down = False
    for name in ("template.policy_changed", "finding.accepted"):
        assert [event["outcome"]["status"] for event in await rig.events(name, org)] == ["completed"]


async def test_a_step_is_reused_only_by_its_own_template_while_all_before_it_are_unchanged(rig, org):
    async def cached_and_run(caller, dockerfile, **fields):
        ran = len(rig.host.steps)
        record = ok(await caller.get(f"/v1/generations/{await built(caller, dockerfile, **fields)}"))["build"]
        assert record["steps_run"] == len(rig.host.steps) - ran
        return record["steps_cached"], record["steps_run"]

    failed = await ended(org, ok(await start_build(org, STEPS + "RUN false\n")))
    assert (failed["status"], failed["error_line"]) == ("failed", 4)
    assert await cached_and_run(org, STEPS) == (2, 0)
    assert len(rig.host.requests("CreateSandbox")) == 1
    assert await cached_and_run(org, STEPS.replace("two", "three")) == (1, 1)
    assert await cached_and_run(org, STEPS.replace("one", "zero")) == (0, 2)
    assert await cached_and_run(org, STEPS, no_cache_from_line=3) == (1, 1)
    assert await cached_and_run(org, STEPS, name="other") == (0, 2)
    assert await cached_and_run(await rig.new_org(), STEPS) == (0, 2)

    for name in ("web", "other"):
        ok(await org.delete(f"/v1/templates/{name}"))
    await until(lambda: not [key for key in rig.bundles if key[0] == org.id], "the shredding")


async def test_a_mount_without_a_target_is_the_working_directory_and_its_content_decides_reuse(rig, org):
    for content in ("one", "one", "two"):
        dockerfile = "FROM scratch AS a\nRUN {}\nFROM scratch\nWORKDIR /w\nRUN --mount=from=a use\n"
        await built(org, dockerfile.format(content))
    uses = [step["lent"] for step in rig.host.steps if "lent" in step]
    assert uses == [[{"type": "bind", "target": "/w", "read_only": True}]] * 2


async def test_an_official_build_takes_the_cached_image_and_a_rebake_does_not(rig, monkeypatch):
    def fresh(*_):
        raise InvalidArgument("It went to the mirror.")

    async def error_of(path, **options):
        return (await ended(rig.operator, ok(await rig.operator.post(path, **options))))["error"]

    monkeypatch.setattr(builder, "fresh_official_image", fresh)
    for _ in range(2):
        assert not await error_of("/v1/templates/build", data={"name": "base"})
    assert "mirror" in await error_of("/v1/templates/base/rebake")


async def test_a_restart_runs_a_build_again_unless_it_had_secrets(rig, org):
    rig.host.hanging.add("Exec")
    plain = ok(await start_build(org, STEPS))
    secret = ok(
        await start_build(org, STEPS, name="private", secrets=json.dumps({"TOKEN": "hunter2-hunter2"}))
    )
    await until(lambda: len(rig.host.requests("Exec")) == 2, "the first steps")
    await rig.stop()
    assert not [
        path for path in rig.home.path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()
    ]
    rig.host.hanging.clear()
    await rig.start()
    assert (await ended(org, plain))["status"] == "done"
    assert "The gateway stopped" in (await ended(org, secret))["error"]
    outcomes = [event["outcome"]["status"] for event in await rig.events("template.built", org)]
    assert sorted(outcomes) == ["completed", "failed"]
    assert not list((rig.home.state("gateway") / "builds").iterdir())


async def test_a_rollout_replaces_the_earlier_generation_only_once_a_host_has_baked_it(rig, org):
    await built(org)
    rig.host.faults["PrepareImage"] = InvalidArgument("The ready command never succeeded.")
    assert "did not start" in (await ended(org, ok(await start_build(org))))["error"]
    assert await states(org) == ["approved", "pending"]

    rig.host.faults["PrepareImage"] = Unavailable("The host is restarting.")
    third = await built(org, hold=True)
    assert "is approved" in (await org.post(f"/v1/generations/{third}/approve")).text
    assert ok(await org.get("/v1/templates/web"))["generation"] != third
    rig.host.faults.clear()
    await until(lambda: rig.events("template.rolled_out", org, third), "the rollout's job")
    assert await states(org) == ["retired", "pending", "approved"]


async def test_a_template_is_rebaked_on_the_cadence_and_its_images_go_with_its_org(rig, org):
    generation = await built(org, auto_rebake=True)
    for table, column in (("generations", "created_at"), ("template_builds", "ended_at")):
        await rig.sql(f"UPDATE {table} SET {column} = datetime('now', '-8 days') WHERE org_id = :o", o=org.id)

    async def rebakes():
        return [one for one in ok(await org.get("/v1/templates/builds")) if one["trigger"] == "cadence"]

    (rebake,) = await until(rebakes, "the rebake")
    assert (await ended(org, rebake))["generation"] == generation
    ok(await rig.operator.delete(f"/v1/orgs/{org.id}"))
    for resource in (generation, org.id):
        await until(lambda resource=resource: rig.events("deletion.completed", org, resource), "the receipt")


async def test_an_images_receipt_waits_only_for_the_hosts_that_were_given_it():
    async with running_rig(hosts=2) as rig:
        org, neighbour = await rig.new_org(), await rig.new_org()
        ok(await rig.operator.patch("/v1/hosts/host-002", json={"dedicated_org": neighbour.id}))
        own, theirs = await built(org), await built(neighbour)
        rig.hosts["host-002"].snapshotd.down = True
        for caller in (neighbour, org):
            ok(await caller.delete("/v1/templates/web"))
        await until(lambda: rig.events("deletion.completed", org, own), "the receipt")
        await rig.settled()
        assert await rig.events("deletion.requested", neighbour, theirs)
        assert not await rig.events("deletion.completed", neighbour, theirs)


async def test_a_restore_keeps_every_later_decision_and_deletion(rig, org):
    names = ("retired", "revoked", "deleted", "replaced", "returned")
    made = {name: await built(org, name=name) for name in names}
    for verb in ("retire", "approve"):
        ok(await org.post(f"/v1/generations/{made['returned']}/{verb}"))
    accept = f"/v1/findings/{await add_finding(rig, made['returned'])}/accept"
    ok(await org.post(accept, json={"reason": "For a year.", "days": 365}))
    backup = rig.backup()

    policy = {"approval": "manual", "block_severity": "high", "require_scan": True}
    ok(await org.post(f"/v1/generations/{made['retired']}/retire"))
    ok(await org.post(f"/v1/generations/{made['revoked']}/revoke"))
    ok(await org.delete("/v1/templates/deleted"))
    await built(org, name="replaced")
    shorter = ok(await org.post(accept, json={"reason": "For a day.", "days": 1}))
    ok(await org.put("/v1/template-policy", json=policy))
    await until(lambda: rig.events("template.removed", org), "the removal")

    lost = await rig.restore(backup)
    assert ok(await org.get("/v1/template-policy")) == policy
    assert {one["name"]: one["state"] for one in ok(await org.get("/v1/templates")) if one["workspace"]} == {
        "retired": "retired",
        "revoked": "revoked",
        "replaced": "retired",
        "returned": "approved",
    }
    assert ok(await org.get("/v1/findings?template=returned")) == [shorter]
    assert not await rig.sql(
        "SELECT 1 FROM data_keys WHERE owner_id = :g AND wrapped IS NOT NULL", g=made["deleted"]
    )
    assert ["replaced" in sentence for sentence in lost if "no approved generation" in sentence] == [True]


async def test_a_damaged_inventory_keeps_no_other_generation_from_being_scanned(rig, org):
    damaged, whole = await built(org), await built(org, name="whole")
    await rig.sql("UPDATE generations SET inventory = '[1]' WHERE id = :g", g=damaged)
    await rig.sql("UPDATE generations SET scan_tried_at = datetime('now', '-2 days')")

    async def scanned_again():
        return all([len(await rig.events("template.scanned", org, one)) == 2 for one in (damaged, whole)])

    await until(scanned_again, "the scans")
    assert ok(await org.get(f"/v1/generations/{damaged}"))["scan"]["status"] == "not_scanned"
