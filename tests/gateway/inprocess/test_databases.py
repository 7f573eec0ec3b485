"""Managed PostgreSQL: its start, archive, clones, failover and restore tests."""

from datetime import UTC, datetime

import pytest

from stockade_services.errors import Unavailable
from tests.gateway.inprocess.hosting import SETTINGS, HostingHost, database_when, new_database
from tests.gateway.inprocess.rig import ok, running_rig, until
from tests.gateway.inprocess.services import DESTROYED, RUNNING


@pytest.fixture
async def rig():
    quick = {**SETTINGS["databases"], "archive_alert_seconds": 0.1, "idle_seconds": 3600}
    async with running_rig(HostingHost, databases=quick) as made:
        yield made


@pytest.fixture
async def path(rig, org):
    return await new_database(rig, org)


async def cluster(rig, org, path):
    return rig.host.cluster((await database_when(org, path, status="running"))["sandbox_id"])


@pytest.mark.parametrize(
    "fault",
    [{"state": DESTROYED, "end_reason": "crashed"}, {"memory_lost": "incompatible_host", "reboots": 1}],
)
async def test_a_database_starts_with_a_password_and_a_backup_and_restarts_on_its_volume(
    rig, org, path, fault
):
    first = ok(await org.get(path))
    (await cluster(rig, org, path)).commit("kept")
    assert first["password"] and first["failover_available"]
    assert (await cluster(rig, org, path)).verifier.startswith(b"SCRAM-SHA-256")
    rig.host.update(first["sandbox_id"], **fault)

    async def origins():
        return [event["details"]["origin"] for event in await rig.events("database.started", org)][1:]

    assert await until(origins, "the restart") == ["volume"]
    assert (await cluster(rig, org, path)).values == ["kept"]
    assert len(await rig.events("database.backed_up", org)) == 1


async def test_a_clone_has_the_commits_before_its_time_and_a_delete_leaves_nothing(rig, org, path):
    source = await cluster(rig, org, path)
    source.commit("early")
    chosen = datetime.now(UTC).isoformat()
    source.commit("late")
    for asked, values in (({"target_time": chosen}, ["early"]), ({}, ["early", "late"])):
        clone = ok(await org.post(f"{path}/clone", json=asked))
        assert (await cluster(rig, org, f"/v1/databases/{clone['id']}")).values == values

    for database in ok(await org.get("/v1/databases")):
        ok(await org.delete(f"/v1/databases/{database['id']}"))
        await until(lambda: rig.events("deletion.completed", org, database["id"]), "the receipt")  # noqa: B023
    assert [key for key in rig.bundles if key[0] == org.id] == []
    assert not any(one.state == RUNNING for one in rig.host.sandboxes.values())
    assert await rig.sql("SELECT kind FROM jobs WHERE kind = 'supervise_database'") == []


async def test_a_failover_loses_no_commit_and_goes_back_if_it_cannot_restore(rig, org, path):
    old = await cluster(rig, org, path)
    old.commit("unarchived")
    ok(await org.post(f"{path}/failover"))
    new = await cluster(rig, org, path)
    assert new is not old and new.values == ["unarchived"]
    assert (await rig.events("database.failed_over", org))[0]["details"]["origin"] == "archive"

    rig.host.failing.add("replay")
    assert (await org.post(f"{path}/failover")).json()["code"] == "failover_failed"
    assert await cluster(rig, org, path) is new
    assert len(await rig.events("database.failover_failed", org)) == 1


async def test_a_database_that_cannot_start_fails_and_holds_up_no_other(rig, org):
    rig.host.failing.add("create")
    path = await new_database(rig, org, "failed")
    assert "'create' ended with status 3" in ok(await org.get(path))["error"]
    rig.host.failing.clear()
    await new_database(rig, org)
    ok(await org.post(f"{path}/wake"))
    await database_when(org, path, status="running", error=None)


async def test_a_restore_test_passes_or_fails_on_the_record(rig, org, path):
    for passed in (True, False):
        ok(await org.post(f"{path}/restore-test"))
        await database_when(org, path, restore_test_passed=passed)
        assert (await rig.events("database.restore_tested", org))[-1]["details"]["passed"] is passed
        rig.host.failing.add("read-all")
    await until(
        lambda: sum(one.state == RUNNING for one in rig.host.sandboxes.values()) == 1, "their machines to go"
    )


async def test_an_archive_that_falls_behind_alerts_once_and_catches_up(rig, org, path):
    rig.host.snapshotd.faults["Upload"] = Unavailable("The bucket is down.")
    running = await cluster(rig, org, path)
    running.finish_segment()
    await until(lambda: rig.sql("SELECT 1 FROM jobs WHERE kind = 'supervise_database' AND failures > 2"))
    assert [alert["outcome"]["reason"] for alert in await rig.events("alert.raised", org)] == [
        "archive_behind"
    ]
    rig.host.snapshotd.faults.clear()
    await database_when(org, path, error=None)
    assert running.spool == {}


async def test_an_idle_database_is_archived_and_hibernates_until_it_is_woken(rig, org, path):
    running = await cluster(rig, org, path)
    running.commit("last")
    await rig.sql("UPDATE databases SET last_used_at = '2020-01-01 00:00:00.000000'")
    await database_when(org, path, status="hibernated")
    assert (running.unarchived, running.spool) == ([], {})
    assert ok(await org.post(f"{path}/wake"))["status"] in ("waking", "running")
    await database_when(org, path, status="running")


async def test_a_restore_brings_back_no_database_grant_or_password(rig, org, path):
    doomed, (revoked, regranted) = await new_database(rig, org), [await org.sandbox() for _ in range(2)]
    for sandbox_id in (revoked, regranted):
        ok(await org.post(f"{path}/grants", json={"sandbox_id": sandbox_id}))
    ok(await org.delete(f"{path}/grants/{regranted}"))
    ok(await org.post(f"{path}/grants", json={"sandbox_id": regranted}))
    old = ok(await org.post(f"{path}/reset-credentials"))["password"]
    assert await rig.restore(rig.backup()) == [] and ok(await org.get(path))["password"] == old

    backup = rig.backup()
    ok(await org.post(f"{path}/reset-credentials"))
    ok(await org.delete(f"{path}/grants/{revoked}"))
    ok(await org.delete(doomed))
    assert "had its password reset" in " ".join(await rig.restore(backup))
    assert (await org.get(doomed)).status_code == 404
    assert [grant["grantee_id"] for grant in ok(await org.get(f"{path}/grants"))] == [regranted]
    assert ok(await org.get(path))["password"] != old
    await until(lambda: rig.sql("SELECT 1 FROM databases WHERE password_applied AND NOT archive_in_doubt"))


async def test_a_database_that_failed_over_since_the_backup_runs_again_from_its_archive(rig, org, path):
    running = await cluster(rig, org, path)
    running.commit("archived")
    running.finish_segment()
    await until(lambda: not running.spool)
    backup = rig.backup()
    ok(await org.post(f"{path}/failover"))
    assert "goes back to its archive" in " ".join(await rig.restore(backup))
    restored = await cluster(rig, org, path)
    assert restored is not running and restored.values == ["archived"]
