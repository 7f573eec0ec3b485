"""Boots a guest with no disks and no way out, to learn whether a driver works on this machine."""

import asyncio
import contextlib
import ctypes
import fcntl
import os
import shutil
import socket
import struct
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from stockade_guest import images
from stockade_hostd.host.cgroups import CgroupTree, Limits
from stockade_hostd.vmm.protocol import BootSource, Driver, MachineSpec, Network, Workspace
from stockade_services import guest_network
from stockade_services.errors import NotSupported, StockadeError
from stockade_services.home import Home
from stockade_services.tasks import to_completion

_MEMORY_MIB = 128
_NOBODY = 65534
_NAME = "trial"
_TUNSETPERSIST, _SIOCSIFFLAGS, _UP = 0x400454CB, 0x8914, 1


async def trial_boot(driver: Driver, home: Home, seconds: float) -> None:
    """Raises NotSupported, with the reason, unless a guest reaches its init in that time."""
    artifacts = await asyncio.to_thread(images.boot_artifacts)
    emulated = driver.identity.boundary == "qemu-emulated"
    arguments = images.kernel_arguments(emulated=emulated, self_test=True)
    try:
        async with _workspace(driver, home) as workspace:
            with isolated_network() as network:
                spec = MachineSpec(workspace, 1, _MEMORY_MIB, (), network)
                machine = await driver.boot(
                    spec, BootSource(artifacts.kernel, artifacts.initramfs, arguments)
                )
            try:
                async with asyncio.timeout(seconds):
                    await machine.resume()
                    await machine.wait()
            finally:
                await to_completion(machine.kill())
            console = await machine.console()
    except TimeoutError:
        raise NotSupported(f"A trial guest had not booted after {seconds:g} s.") from None
    except (StockadeError, OSError) as error:
        raise NotSupported(f"A trial guest could not start: {error}") from None
    if images.BOOT_MARKER.encode() not in console:
        last_words = " ".join(console.decode(errors="replace").split())[-200:]
        raise NotSupported(f"A trial guest stopped before its init ran. {last_words}".strip())


@contextlib.contextmanager
def isolated_network() -> Iterator[Network]:
    """A nameless namespace with a tap and nothing else. It lasts until the block and its VMM have ended."""

    def make() -> int:
        if ctypes.CDLL(None, use_errno=True).unshare(guest_network.CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "Cannot make a network namespace")
        return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

    with ThreadPoolExecutor(1) as thread:  # It ends in that namespace, and is never used again.
        descriptor = thread.submit(make).result()
    try:
        namespace = Path(f"/proc/{os.getpid()}/fd/{descriptor}")
        with open(guest_network.open_tap(namespace), "rb", buffering=0) as tap:
            fcntl.ioctl(tap, _TUNSETPERSIST, 1)
        with guest_network.entered(namespace), socket.socket() as control:
            fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", guest_network.TAP_NAME.encode(), _UP))
        yield Network(namespace, guest_network.TAP_NAME, guest_network.GUEST_MAC)
    finally:
        os.close(descriptor)


@contextlib.asynccontextmanager
async def _workspace(driver: Driver, home: Home) -> AsyncIterator[Workspace]:
    groups = CgroupTree(f"stockade-{home.instance}")
    group = groups.group(_NAME)
    workspace = Workspace(_NAME, home.state("hostd") / _NAME, home.run / "hostd-trial", _NOBODY, group)

    async def remove() -> None:
        await group.remove()
        await driver.reclaim(workspace)
        for directory in (workspace.directory, workspace.run_directory):
            shutil.rmtree(directory, ignore_errors=True)
        for parent in (*groups.group("").directories, home.run):
            with contextlib.suppress(OSError):  # They stay if anything else is in them.
                parent.rmdir()

    await remove()  # What a hostd that was killed during its trial left.
    try:
        for directory in (workspace.directory, workspace.run_directory):
            directory.mkdir(parents=True, mode=0o700)
        group.create(Limits(cpus=2, memory_mib=driver.memory_limit_mib(_MEMORY_MIB), tasks=64))
        yield workspace
    finally:
        await to_completion(remove())
