"""Faults are planted behind the gateway's back, and it has to find them."""

import subprocess

from stockade_hostd.host.cgroups import CgroupTree, Limits
from stockade_services.ids import new_id
from tests.harness import leaks
from tests.harness.programs import eventually

INVENTORY = """
SELECT template, count(*), count(*) FILTER (WHERE deleted_at IS NOT NULL),
       round(avg(extract(epoch FROM (coalesce(deleted_at, now()) - created_at)))::numeric, 1),
       percentile_disc(0.95) WITHIN GROUP (
           ORDER BY extract(epoch FROM (coalesce(deleted_at, now()) - created_at)))
FROM sandbox_lifecycle WHERE created_at >= date_trunc('month', now() - interval '1 month') AND org_id = '{}'
GROUP BY template
"""
DEAF_UNTIL_THE_SECOND_HIBERNATE = """
CREATE FUNCTION deaf() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF (SELECT count(*) FROM snapshots WHERE sandbox_id = NEW.id) < 2 THEN
        RAISE EXCEPTION USING ERRCODE = 'admin_shutdown';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER deaf BEFORE UPDATE ON sandboxes FOR EACH ROW WHEN (NEW.status = 'hibernated')
EXECUTE FUNCTION deaf()
"""


def _alert(brisk, culprit, reason, key=None):
    def raised():
        events = brisk.events(key, event="alert.raised", resource=culprit)
        return [event for event in events if event["outcome"]["reason"] == reason]

    (alert,) = eventually(raised, f"the alert {reason}")
    return alert


def _status(brisk, sandbox_id):
    return brisk.sql(f"SELECT status FROM sandboxes WHERE id = '{sandbox_id}'")[0][0]


def _copy_row(brisk, sandbox_id, **changes):
    """A row like that sandbox's, for a machine that no host has."""
    copy = new_id("sbx")
    assignments = ", ".join(
        f"{name} = {value}"
        for name, value in {"id": f"'{copy}'", "idempotency_key": "NULL", **changes}.items()
    )
    brisk.sql(
        f"CREATE TEMP TABLE copy AS SELECT * FROM sandboxes WHERE id = '{sandbox_id}';"
        f"UPDATE copy SET {assignments}; INSERT INTO sandboxes SELECT * FROM copy"
    )
    return copy


def test_ordinary_work_raises_no_alert_and_fills_the_lifecycle_view(brisk):
    org, client = brisk.new_org()
    with brisk.sandbox(client=client) as parent:
        (child,) = parent.fork()
        child.hibernate()
        assert child.exec("echo awake").stdout == "awake\n"
        child.delete()
        brisk.request("POST", "/v1/sandboxes", org.api_key, json={"template": "homemade"})
        ((template, created, gone, mean, _),) = brisk.sql(INVENTORY.format(org.id))
        assert (template, created, gone) == ("base", "2", "1") and float(mean) > 0
    brisk.wait_for_event("sandbox.destroyed", org.api_key, resource=parent.id)
    assert brisk.events(org.api_key, event="alert.raised") == []


def test_a_hibernate_whose_answer_was_lost_can_be_repeated(brisk):
    with brisk.sandbox() as sandbox:
        sandbox.files.write("/tmp/work", "kept")
        brisk.sql(DEAF_UNTIL_THE_SECOND_HIBERNATE)
        try:
            assert brisk.request("POST", f"{sandbox.path}/hibernate").status_code == 503
            assert _status(brisk, sandbox.id) == "running" and not leaks.vmm_pids(sandbox.id)
            assert sandbox.hibernate().status == "hibernated"
        finally:
            brisk.sql("DROP FUNCTION deaf CASCADE")
        assert sandbox.files.read_text("/tmp/work") == "kept"
        assert len(brisk.events(event="sandbox.hibernated", resource=sandbox.id)) == 1


def test_a_machine_without_a_row_is_destroyed_and_reported(brisk):
    with brisk.sandbox() as sandbox:
        brisk.sql(f"DELETE FROM sandboxes WHERE id = '{sandbox.id}'")
        assert _alert(brisk, sandbox.id, "unknown_machine")["host"] == sandbox.info.host
        assert (
            brisk.wait_for_event("sandbox.destroyed", resource=sandbox.id)["outcome"]["reason"]
            == "unknown_machine"
        )


def test_a_vmm_that_even_its_host_does_not_know_is_killed_and_reported(brisk):
    name = new_id("sbx")
    group = CgroupTree(f"stockade-{brisk.home.instance}").group(name)
    idle_vmm = ["qemu-system-x86_64", "-M", "none", "-S", "-nodefaults", "-display", "none"]
    with subprocess.Popen(idle_vmm) as stray:
        try:
            group.create(Limits(cpus=1, memory_mib=256, tasks=32))
            for directory in group.directories:
                (directory / "cgroup.procs").write_text(str(stray.pid))
            assert _alert(brisk, name, "stray_machine", brisk.access.operator_key)["details"]["pids"] == [
                stray.pid
            ]
            assert stray.wait(60) == -9
        finally:
            stray.kill()
    brisk.assert_gone(name)


def test_a_row_without_a_machine_is_closed_and_reported(brisk):
    with brisk.sandbox() as sandbox:
        stale = _copy_row(brisk, sandbox.id)
        never_asked_for = _copy_row(
            brisk, sandbox.id, status="'creating'", started_at="NULL", created_at="now() - interval '1 hour'"
        )
        lost_before_it_started = _copy_row(
            brisk, sandbox.id, status="'lost'", started_at="NULL", created_at="now() - interval '1 hour'"
        )
        _alert(brisk, stale, "stale_row")
        assert brisk.wait_for_event("sandbox.destroyed", resource=stale)["outcome"]["reason"] == "not_on_host"
        assert brisk.sql(f"SELECT deleted_at IS NOT NULL FROM sandbox_lifecycle WHERE id = '{stale}'") == [
            ["t"]
        ]
        for row in (never_asked_for, lost_before_it_started):
            eventually(lambda row=row: _status(brisk, row) == "failed", "the interrupted create to be closed")
            assert brisk.events(event="alert.raised", resource=row) == []
        assert sandbox.exec("echo untouched").stdout == "untouched\n"


def test_a_repeated_create_is_not_given_a_sandbox_that_its_host_never_started(brisk):
    with brisk.sandbox(idempotency_key="repeated") as first:
        ((key,),) = brisk.sql(f"SELECT idempotency_key FROM sandboxes WHERE id = '{first.id}'")
        brisk.sql(f"UPDATE sandboxes SET idempotency_key = NULL WHERE id = '{first.id}'")
        phantom = _copy_row(
            brisk,
            first.id,
            status="'lost'",
            started_at="NULL",
            created_at="now()",
            idempotency_key=f"'{key}'",
        )
        with brisk.sandbox(idempotency_key="repeated") as repeat:
            assert repeat.id != phantom and repeat.exec("true").ok
        assert _status(brisk, phantom) == "failed"


def test_a_snapshot_whose_call_broke_off_is_deleted(brisk):
    with brisk.sandbox() as sandbox:
        unfinished, finished = sandbox.snapshot(), sandbox.snapshot()
        brisk.sql(f"UPDATE snapshots SET status = 'pending' WHERE id = '{unfinished.id}'")
        brisk.wait_for_event("deletion.completed", resource=unfinished.id)
        assert [one.id for one in brisk.client.snapshots.list(sandbox_id=sandbox.id)] == [finished.id]


def test_a_sandbox_past_its_deadline_is_reported_and_destroyed(brisk):
    with brisk.sandbox() as sandbox:
        # A higher revision keeps the host's reports from putting the true deadline back.
        late = "expires_at = now() - interval '1 hour', revision = revision + 1000000"
        brisk.sql(f"UPDATE sandboxes SET {late} WHERE id = '{sandbox.id}'")
        assert _alert(brisk, sandbox.id, "ttl_overrun")["details"]["confirmed_running"]
        assert (
            brisk.wait_for_event("sandbox.destroyed", resource=sandbox.id)["outcome"]["reason"]
            == "ttl_expired"
        )


def test_a_silent_hosts_sandboxes_are_lost_not_destroyed_and_come_back_with_it(brisk):
    operator = brisk.access.operator_key
    with brisk.sandbox() as sandbox:
        decommission = {"key": operator, "json": {"reason": "the rack burned"}}
        assert (
            brisk.request("POST", f"/v1/hosts/{sandbox.info.host}/decommission", **decommission).status_code
            == 409
        )
        elsewhere = _copy_row(brisk, sandbox.id, host_id="'host_gone'")
        with brisk.without("hostd", kill=True):
            brisk.wait_for_event("sandbox.lost", resource=sandbox.id)
            eventually(lambda: sandbox.refresh().status == "lost", "the sandbox to be lost")
            _alert(brisk, sandbox.info.host, "host_silent", operator)
            assert brisk.request("DELETE", sandbox.path).status_code == 503
            assert leaks.vmm_pids(sandbox.id)
        brisk.wait_for_event("sandbox.found", resource=sandbox.id)
        assert sandbox.exec("echo back").stdout == "back\n" and sandbox.refresh().status == "running"
        assert brisk.events(event="sandbox.destroyed", resource=sandbox.id) == []

    assert _status(brisk, elsewhere) == "lost"
    assert brisk.request("POST", "/v1/hosts/host_gone/decommission", **decommission).json() == {
        "sandboxes": [elsewhere]
    }
    ended = brisk.wait_for_event("sandbox.destroyed", resource=elsewhere)
    assert (ended["actor"]["type"], ended["data_disposition"]) == ("operator", "unverified")


def test_an_orphaned_snapshot_expires_and_one_kept_on_purpose_does_not(brisk):
    with brisk.sandbox() as left, brisk.sandbox() as expiring:
        kept, orphan = left.snapshot(), expiring.snapshot()
        left.delete(keep_snapshots=True)
        brisk.request("PATCH", f"{expiring.path}/lifecycle", json={"ttl_seconds": 1}).raise_for_status()
        deleted = brisk.wait_for_event("snapshot.deleted", resource=orphan.id)
        assert deleted["outcome"]["reason"] == "orphan_expired"
        receipt = brisk.wait_for_event("deletion.completed", resource=expiring.id)
        assert receipt["details"]["kept_snapshots"] == [orphan.id]
    brisk.wait_for_event("deletion.completed", resource=orphan.id)
    assert brisk.client.snapshots.get(kept.id).expires_at is None
    brisk.client.snapshots.delete(kept.id)
