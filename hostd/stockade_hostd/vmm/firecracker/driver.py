"""Starts, restores and finds Firecracker machines."""

import asyncio
import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from stockade_hostd.vmm import kvm
from stockade_hostd.vmm.firecracker import release, requests
from stockade_hostd.vmm.firecracker.jail import INITRAMFS, KERNEL, MEMORY, STATE, Jail
from stockade_hostd.vmm.firecracker.limits import RateLimits
from stockade_hostd.vmm.firecracker.machine import LOG_LIMIT_BYTES, FirecrackerMachine
from stockade_hostd.vmm.firecracker.output import Tail
from stockade_hostd.vmm.process import VmmProcess
from stockade_hostd.vmm.protocol import BootSource, MachineSpec, RestoreSource, VmmIdentity, Workspace
from stockade_hostd.vmm.qmp import VmmError
from stockade_services import guest_network
from stockade_services.errors import NotSupported
from stockade_services.tasks import to_completion

_OVERHEAD_MIB = 128
_ADOPTION_SECONDS = 60


class FirecrackerDriver:
    accepts_patch = False

    def __init__(
        self, programs: release.Release, limits: RateLimits, earlier: Sequence[release.Release] = ()
    ) -> None:
        self._release = programs
        self._limits = limits
        self._earlier = {each.version: each for each in earlier}
        host = (kvm.cpu_identity(), os.uname().release, kvm.cpu_features())
        self.identity = VmmIdentity("firecracker-microvm", programs.version, *host)
        self.earlier = [replace(self.identity, version=version) for version in self._earlier]
        self.support_ends = {each.version: each.support_ends for each in (*earlier, programs)}

    @classmethod
    async def probe(cls, directory: Path | None, limits: RateLimits) -> Self:
        """Raises NotSupported unless an accepted release is there. Whether KVM works takes a trial boot."""
        programs = await asyncio.to_thread(release.find, directory)
        return cls(programs, limits, await asyncio.to_thread(release.earlier, programs))

    def memory_limit_mib(self, guest_mib: int) -> int:
        # Twice, because a bake writes all of RAM to tmpfs, and that is charged to the VMM too.
        return 2 * guest_mib + _OVERHEAD_MIB

    async def boot(self, spec: MachineSpec, source: BootSource) -> FirecrackerMachine:
        jail = Jail(spec.workspace, self._release)
        jail.make()
        shared = {KERNEL: source.kernel, INITRAMFS: source.initramfs}
        return await _start(
            jail, spec, shared, requests.boot(spec, source.arguments, self._limits), started=False
        )

    async def restore(self, spec: MachineSpec, source: RestoreSource) -> FirecrackerMachine:
        if source.patch:
            raise NotSupported("Firecracker cannot lay a patch over memory. Merge the two first.")
        jail = Jail(spec.workspace, self._earlier.get(source.vmm_version, self._release))
        jail.make()
        state = jail.exchanged(STATE)
        try:
            await asyncio.to_thread(shutil.copyfile, source.state, state)
            os.chown(state, spec.workspace.uid, spec.workspace.uid)
            return await _start(
                jail, spec, {MEMORY: source.memory}, requests.restore(spec, self._limits), started=True
            )
        finally:
            state.unlink(missing_ok=True)

    async def adopt(self, workspace: Workspace) -> FirecrackerMachine | None:
        # The cgroup says which process it is. The jail's pid file could say anything by now.
        process = _find_process(workspace)
        if process is None:
            return None
        machine = FirecrackerMachine(Jail(workspace, self._release), process, started=True)
        try:
            async with asyncio.timeout(_ADOPTION_SECONDS):
                await machine.catch_up()
        except (VmmError, TimeoutError):
            await machine.kill()
            return None
        return machine

    async def reclaim(self, workspace: Workspace) -> None:
        """The jail is inside the workspace, and its mounts went with the process."""


async def _start(
    jail: Jail,
    spec: MachineSpec,
    shared: Mapping[str, Path],
    steps: Iterator[requests.Request],
    *,
    started: bool,
) -> FirecrackerMachine:
    machine: FirecrackerMachine | None = None
    guest_network.give_tap(spec.network.namespace, spec.workspace.uid)

    async def launch() -> FirecrackerMachine:
        nonlocal machine
        # A pipe forgets its content when its last holder goes, and a jailer that fails goes at once.
        with contextlib.closing(Tail(jail.log_pipe, LOG_LIMIT_BYTES)) as log:
            try:
                process = VmmProcess(await jail.launch(spec.network.namespace, spec.disks, shared))
            except (subprocess.SubprocessError, ProcessLookupError):
                raise VmmError(f"The jailer could not start Firecracker. {_last_words(log)}") from None
        machine = FirecrackerMachine(jail, process, started=started)
        return machine

    try:
        launched = await to_completion(launch())
        await launched.configure(steps)
        _check_confinement(launched.pid, spec.workspace)
    except BaseException as error:
        if machine is None:
            raise
        await to_completion(machine.kill())
        if type(error) is VmmError:
            raise VmmError(f"{error.message} {_last_words(machine.log)}".strip()) from None
        raise
    return launched


def _check_confinement(pid: int, workspace: Workspace) -> None:
    """The jailer skips a missing cgroup silently, and a debug or glibc build of Firecracker has no filter."""
    if pid not in workspace.cgroup.pids():
        raise VmmError("Firecracker is not in its cgroup.")
    # Before a guest starts, the thread that serves the API is the only one that has installed its filter.
    threads = [_status(task) for task in Path(f"/proc/{pid}/task").iterdir()]
    # It also has whatever filters hostd itself runs under, as it does under systemd.
    inherited = int(_status(Path("/proc/self"))["Seccomp_filters"])
    if not any(each["Name"] == "fc_api" and int(each["Seccomp_filters"]) > inherited for each in threads):
        raise NotSupported(
            "This build of Firecracker has no seccomp filter. Run `stockade firecracker install`."
        )


def _find_process(workspace: Workspace) -> VmmProcess | None:
    for pid in workspace.cgroup.pids():  # KVM's own kernel threads are there too, and are root's.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if int(_status(Path(f"/proc/{pid}"))["Uid"].split()[0]) == workspace.uid:
                return VmmProcess(pid)
    return None


def _status(task: Path) -> dict[str, str]:
    rows = (line.partition(":") for line in (task / "status").read_text(errors="replace").splitlines())
    return {name: value.strip() for name, _, value in rows}


def _last_words(log: Tail) -> str:
    return " ".join(log.read().decode(errors="replace").split())[-300:]
