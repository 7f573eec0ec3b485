"""Machines that are made ahead of a create."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from stockade_protos.net.v1 import net_pb2, net_pb2_grpc
from stockade_services import errors
from tests.harness import leaks
from tests.harness.programs import eventually
from tests.hostd.rig import STRANGER
from tests.hostd.test_lifecycle import frozen, state

KEPT = 2


def waiting(rig):
    """The names of the prepared machines, once all are there and at rest."""

    def look():
        names = leaks.prepared(rig.home)
        pids = [pid for name in names for pid in leaks.vmm_pids(name)]
        used = list(map(cpu_seconds, pids))
        time.sleep(0.5)
        return len(pids) == KEPT and used == list(map(cpu_seconds, pids)) and names

    return eventually(look, "the prepared machines")


def cpu_seconds(pid):
    return sum(psutil.Process(pid).cpu_times())


def prime(rig):
    rig.call("DropPrepared")
    first = rig.create()
    assert "vmm" in first.stage_ms
    rig.run(first.id, "true")
    rig.call("DestroySandbox", sandbox_id=first.id)
    return waiting(rig)


def assert_gone(rig, names):
    for name in names:
        rig.stack.assert_gone(name)
    eventually(lambda: not [name for name in names if (rig.home.run / f"leases/{name}.json").exists()])


def test_each_is_used_once_and_becomes_its_own_machine_also_for_the_next_hostd(rig):
    names = prime(rig)
    assert not rig.inventory().strays and rig.call("GetHost").host.sandboxes == 0
    one, other = rig.create(), rig.create()
    assert (leaks.names(one.id) | leaks.names(other.id)) - {one.id, other.id} == names
    assert "vmm" not in one.stage_ms and "vmm" not in other.stage_ms
    line = "hostname; date +%s; head -c 16 /dev/urandom | base64; cat /etc/machine-id; cat /etc/hostname"
    seen = [rig.run(each.id, line).split() for each in (one, other)]
    assert [(name, written) for name, *_, written in seen] == [(one.id, one.id), (other.id, other.id)]
    assert rig.run(one.id, "grep 127.0.1.1 /etc/hosts").split() == ["127.0.1.1", one.id]
    assert all(abs(int(now) - time.time()) < 30 for _, now, *_ in seen)
    assert not set(seen[0][2:]) & set(seen[1][2:])
    rig.run(one.id, "echo > /dev/tcp/198.51.100.7/80")
    assert rig.event("egress.denied", one.id)["details"]["address"] == "198.51.100.7"
    assert rig.call("GetMetrics", sandbox_id=one.id).samples[-1].memory_bytes

    (slot,) = leaks.names(one.id) - {one.id}
    again = net_pb2.AssignRequest(
        machine_id=slot, lease=net_pb2.LeaseRequest(caller=STRANGER, sandbox_id="x")
    )
    with pytest.raises(errors.Conflict, match="in use"):
        rig._call("netd", net_pb2_grpc.NetServiceStub, "Assign", again)

    left = waiting(rig)
    rig.stack.kill("hostd")
    assert leaks.prepared(rig.home) == left
    rig.stack.start("hostd")
    assert_gone(rig, left)
    assert rig.run(one.id, "hostname") == f"{one.id}\n"
    assert leaks.vmm_pids(one.id) == [one.vmm_pid]


def test_one_that_is_taken_stays_paused_until_auditd_has_its_record(rig):
    prime(rig)
    spec = rig.spec()
    with ThreadPoolExecutor() as threads:
        with frozen(rig, "auditd"):
            create = threads.submit(rig.call, "CreateSandbox", spec=spec, image=rig.image)
            pid = eventually(lambda: state(rig, spec.id) and rig.get(spec.id).vmm_pid)
            before = cpu_seconds(pid)
            time.sleep(1)
            assert cpu_seconds(pid) - before < 0.02 and not create.done()
        assert "vmm" not in create.result().sandbox.stage_ms


def test_they_make_way_for_sandboxes_and_go_with_their_image_their_vmm_and_hostd(rig):
    names = prime(rig)
    os.kill(leaks.vmm_pids(min(names))[0], signal.SIGKILL)
    assert_gone(rig, names)

    prime(rig)
    full = [rig.create() for _ in range(4)]
    eventually(lambda: not leaks.prepared(rig.home), "them to make way")
    for sandbox in full:
        rig.call("DestroySandbox", sandbox_id=sandbox.id)

    names = prime(rig)
    rig.stack.stop("hostd")
    assert_gone(rig, names)
    rig.stack.start("hostd")

    names = prime(rig)
    rig.call("RemoveImage", generation=rig.base.manifest.generation)
    assert not leaks.prepared(rig.home)
    assert_gone(rig, names)
