"""The boundary in a record is the one that really ran, as /proc shows it."""

import os
from pathlib import Path

from tests.harness import leaks

PINNED = {
    "firecracker": "firecracker-microvm",
    "qemu-kvm": "qemu-kvm-microvm",
    "qemu-emulated": "qemu-emulated",
}


def vmm_of(sandbox):
    processes = [Path(f"/proc/{pid}") for pid in leaks.vmm_pids(sandbox.id)]
    (vmm,) = [process for process in processes if (process / "cmdline").read_bytes()]
    return vmm


def boundary_of(vmm):
    uses_kvm = "anon_inode:kvm-vm" in {str(link.readlink()) for link in (vmm / "fd").iterdir()}
    if (vmm / "exe").readlink().name.startswith("firecracker") and uses_kvm:
        return "firecracker-microvm"
    return "qemu-kvm-microvm" if uses_kvm else "qemu-emulated"


def test_records_name_the_vmm_that_ran_and_each_vmm_is_confined_apart(stack, new_sandbox):
    sandboxes = [new_sandbox(), new_sandbox()]
    owners, networks = {"0"}, {os.readlink("/proc/self/ns/net")}
    for sandbox in sandboxes:
        vmm = vmm_of(sandbox)
        boundary = boundary_of(vmm)
        assert (
            stack.wait_for_event("sandbox.created", resource=sandbox.id)["isolation"]["boundary"] == boundary
        )
        assert boundary == PINNED.get(os.environ.get("STOCKADE_HOSTD_DRIVER"), boundary)

        status = dict(
            line.split(":\t", 1) for line in (vmm / "status").read_text().splitlines() if ":\t" in line
        )
        assert status["Seccomp"] == "2"
        (owner,) = set(status["Uid"].split())
        owners.add(owner)
        networks.add(os.readlink(vmm / "ns/net"))
        if boundary == "firecracker-microvm":
            places = (f"hostd/*/{name}/jail/*/*/root" for name in leaks.names(sandbox.id))
            (jail,) = (found for place in places for found in stack.home.path.glob(place))
            assert (vmm / "root").samefile(jail)
    assert len(owners) == len(networks) == 3


def test_the_main_job_runs_across_a_restart_of_hostd_and_ends_on_time(stack, sandbox):
    content = os.urandom(300_000)
    sandbox.files.write("/tmp/input", content)
    assert sandbox.exec("cp /tmp/input /dev/shm/output").ok
    vmm = vmm_of(sandbox)
    boundary = boundary_of(vmm)
    with stack.without("hostd", kill=True):
        pass
    assert sandbox.files.read("/dev/shm/output") == content
    assert vmm_of(sandbox) == vmm
    sandbox.set_ttl(1)
    destroyed = stack.wait_for_event("sandbox.destroyed", resource=sandbox.id)
    assert (destroyed["outcome"]["reason"], destroyed["isolation"]["boundary"]) == ("ttl_expired", boundary)
