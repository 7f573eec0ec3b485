"""Whatever happens to sandboxes or to hostd, the host ends up as it began."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import grpc
import psutil
import pytest

from stockade import StockadeError
from stockade_protos.host.v1.host_pb2 import DropPreparedRequest
from stockade_protos.host.v1.host_pb2_grpc import HostServiceStub
from tests.harness import leaks
from tests.harness.programs import eventually


def census(stack):
    """Counts of all that the install holds, read from the kernel."""

    def lines(*command):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()

    instance, hostd = stack.home.instance, psutil.Process(stack.pid("hostd"))
    held = leaks.install_traces(stack.home)
    mounts = [line for line in held["mounts"] if " nsfs " not in line]
    rules = lines("nft", "--stateless", "list", "ruleset")
    return {
        "processes": len(held["processes"]),
        "children": len(hostd.children()),
        "cgroups": sum(Path(path).name != f"stockade-{instance}" for path in held.get("cgroups", ())),
        # Each slot is a namespace with the tap in it, and a link that leads there.
        "namespaces": len(held["mounts"]) - len(mounts),
        "links": len(lines("ip", "-o", "link")),
        "rules": len(rules),
        "mounts": len(mounts),
        "files": sum(1 for _ in (stack.home.run / "hostd").rglob("*")),
        "descriptors": sum(not link.startswith("anon_inode") for link in descriptors(hostd.pid)),
        "pidfds": sum("pidfd" in link for link in descriptors(hostd.pid)),
    }


def descriptors(pid):
    links = []
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        try:
            links.append(os.readlink(entry))
        except FileNotFoundError:
            continue
    return links


def settled_census(stack):
    """netd refills its pool in the background, so count until nothing moves. No machine is left prepared."""
    with grpc.insecure_channel(stack.home.address("hostd")) as channel:
        HostServiceStub(channel).DropPrepared(DropPreparedRequest(), timeout=60)
    seen = []
    eventually(lambda: seen.append(census(stack)) or seen[-6:] == [seen[-1]] * 6, "the host to settle")
    return seen[-1]


@pytest.mark.parametrize(
    "cycles", [6, pytest.param(200, marks=[pytest.mark.soak, pytest.mark.timeout(1800)])]
)
def test_creates_and_deletes_leave_every_count_unchanged(stack, cycles):
    def cycle(look=lambda stack: None):
        sandbox = stack.client.sandboxes.create("base")
        assert sandbox.exec("echo up").stdout == "up\n"
        seen = look(stack)
        sandbox.delete()
        return seen

    during = cycle(census)
    before = settled_census(stack)
    assert all(during[kind] > before[kind] for kind in ("processes", "cgroups", "files", "descriptors"))
    for _ in range(cycles):
        cycle()
    assert settled_census(stack) == before


def test_after_hostd_is_killed_each_vm_is_adopted_or_removed(stack, new_sandbox):
    running, paused, doomed = new_sandbox(), new_sandbox(), new_sandbox()
    for sandbox in (running, paused):
        sandbox.files.write("/dev/shm/name", sandbox.id)
    paused.pause()
    pids = {sandbox.id: leaks.vmm_pids(sandbox.id) for sandbox in (running, paused)}
    with stack.without("hostd", kill=True):
        os.kill(leaks.vmm_pids(doomed.id)[0], signal.SIGKILL)

    assert stack.wait_for_event("sandbox.destroyed", resource=doomed.id)["outcome"]["reason"] == "crashed"
    stack.assert_gone(doomed.id)
    assert paused.refresh().status == "paused"
    paused.resume()
    for sandbox in (running, paused):
        assert sandbox.exec("cat /dev/shm/name").stdout == sandbox.id
        assert leaks.vmm_pids(sandbox.id) == pids[sandbox.id]
    (child,) = running.fork()
    assert child.exec("cat /dev/shm/name").stdout == running.id
    child.delete()
    assert len(stack.events(event="sandbox.destroyed", resource=doomed.id)) == 1


@contextmanager
def without_space(directory):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "full", directory], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", directory], check=True)


def test_a_copy_that_finds_no_space_leaves_the_sandbox_running(stack, sandbox):
    sandbox.files.write("/dev/shm/name", "intact")
    on_disk, in_memory = stack.home.path / "hostd/captures", stack.home.run / "hostd/captures"
    for full, copy in ((on_disk, sandbox.snapshot), (on_disk, sandbox.fork), (in_memory, sandbox.hibernate)):
        with without_space(full):
            with pytest.raises(StockadeError, match="no space"):
                copy()
            assert list(full.iterdir()) == []
        assert sandbox.refresh().status == "running"
        sandbox.pause()
        sandbox.resume()
        assert sandbox.exec("cat /dev/shm/name").stdout == "intact"
    assert stack.client.snapshots.list(sandbox_id=sandbox.id) == []
    assert sandbox.snapshot().size_bytes > 0
