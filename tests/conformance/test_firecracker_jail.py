"""What only Firecracker promises, read from the running program."""

import os
import time
from pathlib import Path

import pytest

from tests.conformance.bench import Bench

pytestmark = pytest.mark.parametrize("new_driver", ["firecracker"], indirect=True)


async def test_the_vmm_sees_only_its_jail(bench, baked):
    running = await bench.restore(baked)
    process = Path(f"/proc/{running.machine.pid}")
    (jail,) = running.spec.workspace.directory.glob("jail/*/*/root")
    assert (process / "root").samefile(jail)
    program = (process / "exe").readlink().name
    disks = {f"disk-{disk.name}" for disk in running.spec.disks}
    assert set(os.listdir(process / "root")) == {
        "dev",
        "run",
        "log",
        "memory",
        program,
        f"{program}.pid",
        *disks,
    }
    for kind in ("mnt", "pid", "net"):
        assert (process / "ns" / kind).readlink() != Path("/proc/self/ns", kind).readlink()
    options = {
        fields[4]: fields[5] for fields in map(str.split, (process / "mountinfo").read_text().splitlines())
    }
    assert set(options) == {"/", "/run", "/log", "/memory", "/disk-rootfs", "/disk-agent"}
    assert all(options[name].startswith("ro,") for name in ("/memory", "/disk-rootfs", "/disk-agent"))
    assert b"seccomp" not in (process / "cmdline").read_bytes()


async def test_a_changed_rate_limit_holds_for_an_older_bake(new_driver, baked, tmp_path):
    async with Bench(await new_driver(disk_mib_per_second=1), tmp_path) as bench:
        running = await bench.restore(baked)
        began = time.monotonic()
        await running.run("dd if=/dev/vda of=/dev/null bs=256K count=48 iflag=direct")
        assert time.monotonic() - began > 10


async def test_writable_disks_take_flushes(bench, baked):
    running = await bench.restore(baked)
    assert await running.run("cat /sys/block/vd[bc]/queue/write_cache") == "write back\nwrite back"
