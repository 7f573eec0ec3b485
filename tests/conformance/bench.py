"""Gives a driver what hostd would give it, with no daemon running."""

import asyncio
import os
import secrets
import shutil
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from stockade_guest import images
from stockade_hostd.guest.client import Guest, GuestSetup
from stockade_hostd.host import sparse
from stockade_hostd.host.cgroups import CgroupTree, Limits
from stockade_hostd.vmm.protocol import BootSource, Disk, Machine, MachineSpec, RestoreSource, Workspace
from stockade_hostd.vmm.trial import isolated_network
from tests.harness.programs import PATIENCE

MEMORY_MIB = 256
WAIT = 60 * PATIENCE


@dataclass(frozen=True)
class Saved:
    state: Path
    memory: Path
    scratch: Path


@dataclass
class Running:
    spec: MachineSpec
    machine: Machine
    guest: Guest

    async def run(self, line):
        result = await self.guest.run(line, timeout=WAIT, user="root")
        assert result.exit_code == 0, result.output
        return result.output.strip()


class Bench(AsyncExitStack):
    """On exit every machine is killed, and must have left no process and no mount."""

    def __init__(self, driver, directory):
        super().__init__()
        self.driver = driver
        self.directory = directory
        self._groups = CgroupTree(f"stockade-conformance-{secrets.token_hex(4)}")
        self._next_uid = 1_900_000_000 + os.getpid() % 100_000 * 100
        self.push_async_callback(self._groups.remove)

    def spec(self, scratch, vcpus=1):
        name = "c" + secrets.token_hex(6)
        self._next_uid += 1
        run_directory = Path("/dev/shm") / f"stockade-{name}"
        workspace = Workspace(
            name, self.directory / name, run_directory, self._next_uid, self._groups.group(name)
        )
        for directory in (workspace.directory, workspace.run_directory):
            directory.mkdir(mode=0o700)
        workspace.cgroup.create(
            Limits(cpus=2, memory_mib=self.driver.memory_limit_mib(MEMORY_MIB), tasks=128)
        )
        self.push_async_callback(self._remove, workspace)
        sparse.clone(scratch, workspace.directory / "scratch")
        sparse.blank(workspace.directory / "volume", 4096)
        disks = [
            Disk("rootfs", images.official_image("base").rootfs, read_only=True),
            Disk("volume0", workspace.directory / "volume", read_only=False),
            Disk("scratch", workspace.directory / "scratch", read_only=False),
            Disk("agent", images.boot_artifacts().agent_disk, read_only=True),
        ]
        return MachineSpec(workspace, vcpus, MEMORY_MIB, disks, self.enter_context(isolated_network()))

    async def bake(self):
        saved = Saved(*(self.directory / name for name in ("state", "memory", "scratch")))
        images.make_scratch(self.directory / "empty", 256)
        artifacts = images.boot_artifacts()
        arguments = images.kernel_arguments(emulated=self.driver.identity.boundary == "qemu-emulated")
        spec = self.spec(self.directory / "empty")
        machine = await self.driver.boot(spec, BootSource(artifacts.kernel, artifacts.initramfs, arguments))
        running = self.attend(spec, machine)
        await machine.resume()
        try:
            await running.guest.wait_ready(WAIT)
            await running.guest.prepare(GuestSetup("bake"), WAIT)
            await running.run("true")
        except Exception as error:
            error.add_note((await machine.console()).decode(errors="replace"))
            raise
        await machine.pause()
        running.guest.reset()
        await machine.save_all(saved.state, saved.memory)
        sparse.clone(spec.workspace.directory / "scratch", saved.scratch)
        saved.memory.chmod(0o444)
        return saved

    async def restore(self, saved, *, resume=True, patch=None):
        spec = self.spec(saved.scratch)
        machine = await self.driver.restore(spec, RestoreSource(saved.state, saved.memory, patch=patch))
        running = self.attend(spec, machine)
        if resume:
            await machine.resume()
            await running.guest.prepare(GuestSetup(spec.workspace.id), WAIT)
        return running

    def attend(self, spec, machine):
        guest = Guest(machine.connect_agent)
        self.push_async_callback(machine.kill)
        self.push_async_callback(guest.close)
        return Running(spec, machine, guest)

    async def _remove(self, workspace):
        survivors = vmm_pids(workspace)
        await workspace.cgroup.remove()
        await self.driver.reclaim(workspace)
        mounted = workspace.id in Path("/proc/self/mountinfo").read_text()
        assert not mounted
        for directory in (workspace.directory, workspace.run_directory):
            shutil.rmtree(directory)
        assert not survivors


def vmm_pids(workspace):
    """Leaves out KVM's kernel threads, which have no command line and go a moment after their VMM."""
    found = []
    for pid in workspace.cgroup.pids():
        with suppress(OSError):
            found += [pid] if Path(f"/proc/{pid}/cmdline").read_bytes() else []
    return found


async def ends(machine):
    async with asyncio.timeout(WAIT):
        await machine.wait()
