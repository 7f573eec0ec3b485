"""A sandbox's life as hostd runs and records it."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest

from stockade_hostd.host.cgroups import CgroupTree, Limits
from stockade_protos.host.v1 import host_pb2 as pb
from stockade_protos.host.v1.host_pb2_grpc import HostServiceStub
from stockade_protos.snapshot.v1.store_pb2 import KIND_VOLUME
from stockade_services import errors
from stockade_services.ids import new_id
from tests.harness import leaks
from tests.harness.programs import PATIENCE, eventually
from tests.hostd.rig import CALLER, PLATFORM, STRANGER, sealed


@contextmanager
def frozen(rig, daemon):
    """The daemon takes calls and answers none."""
    pid = rig.stack.pid(daemon)
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def state(rig, sandbox_id):
    with suppress(errors.NotFound):
        return rig.get(sandbox_id).state


def test_the_host_records_what_it_found_and_what_was_attested(rig):
    details = rig.event("host.started", caller=PLATFORM)["details"]
    host = rig.call("GetHost").host
    assert (details["boundary"], details["host_kernel"]) == (host.boundary, os.uname().release)
    assert details["vmm_version"][0].isdigit()
    assert details["disk_encryption"]["status"] in ("attested", "encrypted")
    assert isinstance(details["clock_synchronized"], bool)
    assert any("not a security boundary" in text for text in host.warnings) == (
        host.boundary == "qemu-emulated"
    )


def test_a_life_is_recorded_in_order_with_its_timings_and_counters(rig):
    rig.call("DropPrepared")
    sandbox = rig.create(
        lifetime=pb.Lifetime(ttl_ms=600_000), metadata={"team": "red"}, env={"GREETING": "hi"}
    )
    assert rig.run(sandbox.id, "echo $GREETING $(hostname)") == f"hi {sandbox.id}\n"
    assert {"record", "network", "disk", "vmm", "prepare", "total"} <= set(sandbox.stage_ms)
    before = rig.call("GetMetrics", sandbox_id=sandbox.id).samples[-1]
    rig.run(
        sandbox.id, "head -c 8M /dev/zero | tee /dev/shm/a > /tmp/a; sync; echo last words > /dev/console"
    )
    after = rig.call("GetMetrics", sandbox_id=sandbox.id).samples[-1]
    assert after.cpu_ms > before.cpu_ms
    assert min(after.disk_bytes - before.disk_bytes, after.memory_bytes - before.memory_bytes) >= 7 << 20
    assert b"last words" in rig.call("GetConsoleLog", sandbox_id=sandbox.id).output

    for _ in range(2):
        assert rig.call("PauseSandbox", sandbox_id=sandbox.id).sandbox.state == pb.SANDBOX_STATE_PAUSED
    with pytest.raises(errors.Conflict, match="paused"):
        rig.run(sandbox.id, "true")
    time.sleep(1.5)
    rig.call("ResumeSandbox", sandbox_id=sandbox.id)
    asked = time.time()
    assert asked - 1 < float(rig.run(sandbox.id, "date +%s.%N")) < time.time() + 1
    rig.call("SetLifetime", sandbox_id=sandbox.id, lifetime=pb.Lifetime())
    for _ in range(2):
        assert rig.call("DestroySandbox", sandbox_id=sandbox.id).sandbox.end_reason == "client_kill"

    steps = ("created", "ready", "paused", "resumed", "deadline_changed", "destroyed")
    assert rig.story(sandbox.id) == [f"sandbox.{step}" for step in steps]
    created = rig.event("sandbox.created", sandbox.id)["details"]
    assert (created["ttl_seconds"], created["metadata"]) == (600, {"team": "red"})
    assert rig.event("sandbox.deadline_changed", sandbox.id)["details"]["persistent"] is True
    assert rig.event("sandbox.ready", sandbox.id)["details"]["clock_offset_ms"] > 0
    assert rig.event("sandbox.timings", sandbox.id)["details"]["stage_ms"] == dict(sandbox.stage_ms)
    counters = rig.event("sandbox.metrics", sandbox.id)
    assert (counters["retention"]["class"], counters["details"]["cpu_ms"] >= after.cpu_ms) == (
        "metrics",
        True,
    )


def test_a_guest_stays_paused_until_auditd_has_its_record_and_can_be_deleted_meanwhile(rig):
    kept, deleted = new_id("sbx"), new_id("sbx")
    with ThreadPoolExecutor() as threads:
        with frozen(rig, "auditd"):
            creates = [threads.submit(rig.create, id=name) for name in (kept, kept, deleted)]
            pid = eventually(lambda: state(rig, kept) and rig.get(kept).vmm_pid, "the restored machine")
            eventually(lambda: state(rig, deleted))
            rig.call("DestroySandbox", sandbox_id=deleted)
            before = sum(psutil.Process(pid).cpu_times())
            time.sleep(1)
            assert sum(psutil.Process(pid).cpu_times()) - before < 0.02
            assert state(rig, kept) == pb.SANDBOX_STATE_CREATING
        assert [create.result().vmm_pid for create in creates[:2]] == [pid, pid]
        with pytest.raises(errors.NotFound, match="client_kill"):
            creates[2].result()
    assert rig.story(deleted) == ["sandbox.created", "sandbox.destroyed"]
    assert len(rig.events(resource_id=kept, events=["sandbox.created"])) == 1


def test_a_delete_that_overtakes_its_create_wins(rig):
    name = new_id("sbx")
    assert not rig.call("DestroySandbox", sandbox_id=name).HasField("sandbox")
    with pytest.raises(errors.Conflict, match="deleted before it started"):
        rig.create(id=name)


def test_a_new_hostd_finishes_what_the_old_one_left(rig):
    expiring, interrupted, ttl = rig.create(), new_id("sbx"), 4 * PATIENCE
    group = CgroupTree(f"stockade-{rig.home.instance}").group("stray")
    group.create(Limits(1, 64, 8))
    with subprocess.Popen(["sleep", "300"]) as stray, ThreadPoolExecutor() as threads:
        try:
            for directory in group.directories:
                (directory / "cgroup.procs").write_text(str(stray.pid))
            assert [(found.id, found.pids) for found in rig.inventory().strays] == [("stray", [stray.pid])]
            with frozen(rig, "auditd"):
                create = threads.submit(
                    rig.create, id=interrupted, lifetime=pb.Lifetime(ttl_ms=int(ttl * 1000))
                )
                eventually(lambda: state(rig, interrupted) and rig.get(interrupted).vmm_pid)
                rig.call("SetLifetime", sandbox_id=expiring.id, lifetime=pb.Lifetime(ttl_ms=1000))
                rig.stack.kill("hostd")
            assert isinstance(create.exception(), errors.Unavailable)
            time.sleep(ttl + 1)
            rig.stack.start("hostd")
            assert stray.wait(60) == -signal.SIGKILL
        finally:
            stray.kill()
    assert rig.story(interrupted) == ["sandbox.created", "alert.raised", "sandbox.destroyed"]
    assert rig.event("sandbox.destroyed", interrupted)["outcome"]["reason"] == "create_failed"
    assert rig.story(expiring.id).count("sandbox.destroyed") == 1
    assert rig.get(expiring.id).end_reason == "ttl_expired"
    assert rig.event("alert.raised", expiring.id)["outcome"]["reason"] == "ttl_overrun"
    assert rig.event("alert.raised", "stray", PLATFORM)["outcome"]["reason"] == "unknown_machine"


def test_a_guest_that_powers_off_is_reported_once_to_the_log_and_to_watchers(rig):
    sandbox = rig.create(lifetime=pb.Lifetime(ttl_ms=600_000))
    with rig.channel("hostd") as channel:
        watch = HostServiceStub(channel).Watch(pb.WatchRequest(), timeout=120 * PATIENCE)
        assert sandbox.id in [known.id for known in next(watch).inventory.sandboxes]
        rig.run(sandbox.id, "sleep 0.2; /.stockade/agent/busybox reboot -f", background=True)
        ended = next(s for news in watch for s in news.changed if s.id == sandbox.id and s.end_reason)
    assert (ended.end_reason, ended.revision > sandbox.revision) == ("crashed", True)
    assert rig.call("DestroySandbox", sandbox_id=sandbox.id).sandbox.end_reason == "crashed"
    assert rig.story(sandbox.id).count("sandbox.destroyed") == 1
    rig.call("ForgetSandboxes", sandbox_ids=[sandbox.id])
    assert state(rig, sandbox.id) is None


def test_a_hibernation_that_nobody_carries_out_never_lets_a_guest_outrun_its_deadline(rig):
    hibernate = pb.DEADLINE_ACTION_HIBERNATE
    sandbox = rig.create(lifetime=pb.Lifetime(idle_ms=300, on_idle=hibernate))
    eventually(lambda: rig.get(sandbox.id).hibernation_due == "idle")
    assert rig.run(sandbox.id, "sleep 0.6; echo woke") == "woke\n"
    rig.call("SetLifetime", sandbox_id=sandbox.id, lifetime=pb.Lifetime(ttl_ms=600_000))
    with pytest.raises(errors.Conflict, match="in use again"):
        rig.call("HibernateSandbox", sandbox_id=sandbox.id, snapshot=sealed(), reason="idle")

    rig.call("SetLifetime", sandbox_id=sandbox.id, lifetime=pb.Lifetime(ttl_ms=1, on_expiry=hibernate))
    eventually(lambda: rig.get(sandbox.id).hibernation_due == "ttl_expired")
    with pytest.raises(errors.Conflict, match="expired"):
        rig.run(sandbox.id, "true")
    assert rig.event("sandbox.stopped", sandbox.id)["outcome"]["reason"] == "ttl_expired"
    assert leaks.vmm_pids(sandbox.id) == []
    saved = rig.call("HibernateSandbox", sandbox_id=sandbox.id, snapshot=sealed(), reason="ttl_expired")
    assert saved.snapshot.stored_bytes and not saved.sandbox.restart


def test_a_host_admits_only_what_fits_and_a_fork_is_all_or_none(rig):
    parent = rig.create()
    with pytest.raises(errors.Exhausted, match="4 sandboxes and 3 are left"):
        rig.call(
            "ForkSandbox", sandbox_id=parent.id, image=rig.image, children=[rig.spec() for _ in range(4)]
        )
    broken = rig.spec(volumes=[pb.Volume(id="missing", content=sealed())])
    with pytest.raises(errors.NotFound):
        rig.call("ForkSandbox", sandbox_id=parent.id, image=rig.image, children=[rig.spec(), broken])
    assert rig.call("GetHost").host.sandboxes == 1
    for shape, unit in (({"memory_mb": 1 << 30}, "MiB of memory"), ({"cpu": 1 << 20}, "vCPUs")):
        with pytest.raises(errors.Exhausted, match=unit):
            rig.create(rig.register(**shape).ref)
    assert rig.run(parent.id, "echo up") == "up\n"


def test_another_org_is_told_what_it_would_be_told_of_an_unknown_id(rig):
    sandbox = rig.create()
    theirs = sealed(org_id=STRANGER.tenant.org_id)
    calls = {name: {} for name in ("GetSandbox", "SetLifetime", "SetEgress", "PauseSandbox", "ResumeSandbox")}
    calls |= {"GetConsoleLog": {}, "GetMetrics": {}, "AttachVolume": {}}
    calls["StoreVolume"] = {"store_as": sealed(KIND_VOLUME, org_id=STRANGER.tenant.org_id)}
    calls |= {"SnapshotSandbox": {"snapshot": theirs}, "HibernateSandbox": {"snapshot": theirs}}
    calls["ForkSandbox"] = {"image": rig.image, "children": [rig.spec()]}
    for method, fields in calls.items():
        refusals = set()
        for name in (sandbox.id, new_id("sbx")):
            with pytest.raises(errors.NotFound) as refusal:
                rig.call(method, caller=STRANGER, sandbox_id=name, **fields)
            refusals.add((refusal.value.code, refusal.value.message.replace(name, "")))
        assert len(refusals) == 1, method
    assert not rig.call("DestroySandbox", caller=STRANGER, sandbox_id=sandbox.id).HasField("sandbox")
    assert rig.get(sandbox.id).state == pb.SANDBOX_STATE_RUNNING


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"id": "../up"}, "lowercase letters"),
        ({"id": "a", "lifetime": pb.Lifetime(ttl_ms=2**63)}, "100 years"),
        ({"id": "a", "metadata": {"k": "v" * 30_000}}, "metadata"),
        ({"id": "a", "volumes": [pb.Volume(id="../v", size_bytes=1 << 24)]}, "volume's id"),
        ({"id": "a", "volumes": [pb.Volume(id=f"v{n}", size_bytes=1 << 24) for n in range(5)]}, "4 volumes"),
    ],
)
def test_a_bad_request_is_refused_by_name(rig, spec, cause):
    with pytest.raises(errors.InvalidArgument, match=cause):
        rig.call("CreateSandbox", caller=CALLER, spec=pb.SandboxSpec(**spec), image=rig.image)
