"""The driver for QEMU's `microvm` machine, with KVM or emulated."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import os
import re
import shutil
import socket
import subprocess
from collections.abc import AsyncIterator, Sequence
from datetime import date
from pathlib import Path

from stockade_hostd.host import sparse
from stockade_hostd.steps import in_thread
from stockade_hostd.vmm import pages, qemu_command
from stockade_hostd.vmm.kvm import cpu_features, cpu_identity
from stockade_hostd.vmm.pages import RamRegion
from stockade_hostd.vmm.process import VmmProcess
from stockade_hostd.vmm.protocol import (
    CONSOLE_LIMIT_BYTES,
    BootSource,
    Disk,
    MachineSpec,
    RestoreSource,
    VmmIdentity,
    Workspace,
)
from stockade_hostd.vmm.qemu_command import QemuCommand, fd_path
from stockade_hostd.vmm.qmp import Qmp, VmmError
from stockade_hostd.vmm.sealed_memory import SealedMemory
from stockade_services import guest_network
from stockade_services.errors import NotSupported
from stockade_services.tasks import to_completion

OLDEST_VERSION = (7, 2)
_LOAD_SECONDS = 300.0
_MAX_STATE_BYTES = 16 << 20
_LENT = {"fdset-id": 1}
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_BOOT_MEMORY, _MEMORY_DESCRIPTOR, _PID = "boot-memory", "memory-descriptor", "pid"


class QemuMachine:
    def __init__(self, workspace: Workspace, process: VmmProcess, monitor: socket.socket) -> None:
        self._workspace = workspace
        self._process = process
        self._console = b""
        self._has_lent = False
        self._running = asyncio.Event()
        self._stopped = asyncio.Event()
        self._loaded: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.monitor = Qmp(monitor, self._on_event)
        self._end = asyncio.create_task(self._follow())

    @property
    def pid(self) -> int:
        return self._process.pid

    async def pause(self) -> None:
        self._running.clear()
        await self.monitor.execute("stop")

    async def resume(self) -> None:
        await self.monitor.execute("cont")
        self._running.set()
        if self._has_lent:
            await self._take_back()

    async def connect_agent(self) -> socket.socket:
        """A paused QEMU misses the end of a connection. If its guest then writes, the port stays throttled
        until QEMU sees another one end while it runs, so each connection follows one that is closed at once.
        """
        await self._running.wait()
        path = qemu_command.agent_socket(self._workspace)
        _connect(path).close()
        return _connect(path)

    async def save_state(self, state: Path) -> None:
        # Despite its name, this is QEMU's one way to save every device and no RAM, under any accelerator.
        # It writes to a file that only it is given, so the copy that clones load is out of its reach.
        with open(os.memfd_create("stockade-state"), "r+b") as written:
            async with self._lend(Path(fd_path(written.fileno()))) as path:
                await self.monitor.execute("xen-save-devices-state", {"filename": path, "live": False})
            saved = written.read(_MAX_STATE_BYTES)
            os.ftruncate(written.fileno(), 0)
        with open(state, "xb", opener=sparse.private) as file:
            file.write(saved)

    async def save_all(self, state: Path, memory: Path) -> None:
        await self.save_state(state)
        await in_thread(sparse.compact, self._workspace.run_directory / _BOOT_MEMORY, memory)

    def ram(self) -> Sequence[RamRegion]:
        descriptor = int((self._workspace.run_directory / _MEMORY_DESCRIPTOR).read_text())
        return pages.mapped_regions(self.pid, os.stat(f"/proc/{self.pid}/fd/{descriptor}"))

    async def replace_disk(self, disk: Disk) -> None:
        nodes = {node["node-name"] for node in await self.monitor.execute("query-named-block-nodes")}
        old, new = f"{disk.name}-file", f"{disk.name}-next"
        if new in nodes:
            old, new = new, old
        async with self._lend(disk.path) as path:
            file = {"filename": path, "locking": "off", "discard": "unmap"}
            await self.monitor.execute("blockdev-add", {"driver": "file", "node-name": new, **file})
        raw = {"driver": "raw", "node-name": disk.name, "file": new, "discard": "unmap"}
        await self.monitor.execute("blockdev-reopen", {"options": [raw]})
        await self.monitor.execute("blockdev-del", {"node-name": old})
        # Resizing to the size that it has is what makes the guest read the capacity again.
        await self.monitor.execute("block_resize", {"node-name": disk.name, "size": disk.path.stat().st_size})

    async def console(self) -> bytes:
        with contextlib.suppress(VmmError):
            request = {"device": "console", "size": CONSOLE_LIMIT_BYTES, "format": "base64"}
            news = base64.b64decode(await self.monitor.execute("ringbuf-read", request))
            self._console = (self._console + news)[-CONSOLE_LIMIT_BYTES:]
        return self._console

    async def wait(self) -> None:
        await asyncio.shield(self._end)

    async def kill(self) -> None:
        self._process.send_kill()
        await self.wait()

    async def load_state(self, state: bytes, channel: socket.socket, descriptor: int) -> None:
        """`descriptor` is QEMU's end of `channel`. QEMU exits if the state does not fit."""
        events = {"capabilities": [{"capability": "events", "state": True}]}
        await asyncio.gather(
            self.monitor.execute("migrate-set-capabilities", events),
            self.monitor.execute("migrate-incoming", {"uri": f"fd:{descriptor}"}),
        )
        with contextlib.suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(_LOAD_SECONDS):
                await asyncio.get_running_loop().sock_sendall(channel, state)
                channel.shutdown(socket.SHUT_WR)
                await asyncio.wait([self._loaded, self._end], return_when=asyncio.FIRST_COMPLETED)
        if not self._loaded.done():
            raise VmmError("QEMU did not load the saved state.")

    async def check_guest(self) -> None:
        """Notices a guest that stopped while no hostd was listening."""
        status = (await self.monitor.execute("query-status"))["status"]
        if status == "running":
            self._running.set()
        elif status not in ("paused", "prelaunch"):
            self._stopped.set()

    @contextlib.asynccontextmanager
    async def _lend(self, file: Path) -> AsyncIterator[str]:
        """A path by which QEMU can open the file for writing, until the block ends."""
        os.chown(file, self._workspace.uid, self._workspace.uid)
        self._has_lent = True
        with file.open("rb") as opened:
            added = await self.monitor.execute("add-fd", _LENT, descriptor=opened.fileno())
        try:
            yield fd_path(added["fd"])
        finally:
            await self._take_back()

    async def _take_back(self) -> None:
        """QEMU 7 closes a lent descriptor only if its guest is running, so `resume` asks again."""
        with contextlib.suppress(VmmError):
            await self.monitor.execute("remove-fd", _LENT)

    def _on_event(self, event: str, data: object) -> None:
        if event == "SHUTDOWN":
            self._stopped.set()
        elif event == "MIGRATION" and data == {"status": "completed"} and not self._loaded.done():
            self._loaded.set_result(None)

    async def _follow(self) -> None:
        ends = [asyncio.create_task(self._stopped.wait()), asyncio.create_task(self._process.wait())]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            await self.console()
            await self._process.kill()
        finally:
            self._running.set()  # Whoever waits to connect is now refused.
            self.monitor.close()
            for end in ends:
                end.cancel()


class QemuDriver:
    accepts_patch = True
    earlier = ()

    def __init__(self, binary: str, identity: VmmIdentity) -> None:
        self.identity = identity
        self.support_ends: dict[str, date] = {}  # The host's distribution patches QEMU.
        self._binary = binary
        self._kvm = identity.boundary == "qemu-kvm-microvm"
        self._sealed = SealedMemory()

    @classmethod
    async def probe(cls, binary: str, kvm: bool) -> QemuDriver:
        """Raises NotSupported if the program is missing or too old. Whether KVM works takes a trial boot."""
        path = shutil.which(binary)
        if path is None:
            raise NotSupported(f"{binary} was not found. Install the package qemu-system-x86.")
        shown = await asyncio.to_thread(subprocess.run, [path, "--version"], capture_output=True, timeout=60)
        found = re.search(r"version ((\d+)\.(\d+)\.\d+)", shown.stdout.decode(errors="replace"))
        if found is None or (int(found[2]), int(found[3])) < OLDEST_VERSION:
            raise NotSupported(f"{path} is not QEMU {'.'.join(map(str, OLDEST_VERSION))} or later.")
        if kvm:
            host = (cpu_identity(), os.uname().release, cpu_features())
            return cls(path, VmmIdentity("qemu-kvm-microvm", found[1], *host))
        # An emulated processor is the same everywhere, except that its clock ticks at the host's rate.
        model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        cpu = model[1] if model else os.uname().machine
        return cls(path, VmmIdentity("qemu-emulated", found[1], cpu))

    def memory_limit_mib(self, guest_mib: int) -> int:
        # Twice, because the first guest to touch a page of the shared sealed copy is charged for that too.
        return 2 * guest_mib + 128 + (0 if self._kvm else qemu_command.TRANSLATION_CACHE_MIB)

    async def boot(self, spec: MachineSpec, source: BootSource) -> QemuMachine:
        memory = spec.workspace.run_directory / _BOOT_MEMORY
        sparse.blank(memory, spec.memory_mib << 20)
        os.chown(memory, spec.workspace.uid, spec.workspace.uid)
        with QemuCommand(self._binary, self._kvm) as command:
            command.add_memory(command.give_file(memory), spec.memory_mib, shared=True)
            command.add("-kernel", command.give_file(source.kernel))
            command.add("-initrd", command.give_file(source.initramfs))
            command.add("-append", f"{qemu_command.kernel_arguments(self._kvm)} {source.arguments}")
            machine = _launch(command, spec)
        async with _killed_on_failure(machine, spec.workspace):
            await machine.monitor.execute("qmp_capabilities")
        return machine

    async def restore(self, spec: MachineSpec, source: RestoreSource) -> QemuMachine:
        # From version 11, QEMU takes state from a descriptor only if that is a socket or a pipe.
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(False)
            return await self._restore(spec, source, ours, theirs)

    async def _restore(
        self, spec: MachineSpec, source: RestoreSource, ours: socket.socket, theirs: socket.socket
    ) -> QemuMachine:
        state = await asyncio.to_thread(source.state.read_bytes)
        with QemuCommand(self._binary, self._kvm) as command:
            # The page server refuses writes by itself.
            memory = (
                os.open(source.memory, os.O_PATH) if source.lazy else await self._sealed.open(source.memory)
            )
            command.add_memory(fd_path(command.give(memory)), spec.memory_mib, shared=False)
            (spec.workspace.run_directory / _MEMORY_DESCRIPTOR).write_text(str(memory))
            descriptor = command.give(theirs.detach())
            command.add("-incoming", "defer")
            machine = _launch(command, spec)
        async with _killed_on_failure(machine, spec.workspace):
            await machine.monitor.execute("qmp_capabilities")
            if patch := source.patch:
                # Before the state, whose loading checks the virtio queues in guest memory.
                await in_thread(pages.copy_in, machine.pid, machine.ram(), patch.pages, patch.path)
            await machine.load_state(state, ours, descriptor)
        return machine

    async def adopt(self, workspace: Workspace) -> QemuMachine | None:
        try:
            pid = int((workspace.run_directory / _PID).read_text())
            if pid not in workspace.cgroup.pids():
                return None
            machine = QemuMachine(
                workspace, VmmProcess(pid), _connect(qemu_command.monitor_socket(workspace))
            )
        except (OSError, ValueError):
            return None
        try:
            await machine.monitor.execute("qmp_capabilities")
            await machine.check_guest()
        except VmmError:
            await machine.kill()
            return None
        return machine

    async def reclaim(self, workspace: Workspace) -> None:
        """Everything that this driver makes is inside the workspace."""


def _launch(command: QemuCommand, spec: MachineSpec) -> QemuMachine:
    workspace = spec.workspace
    command.add_devices(spec)
    with contextlib.ExitStack() as undo:
        monitor = undo.enter_context(_connect(qemu_command.monitor_socket(workspace)))
        with _error_log(workspace).open("wb") as errors, guest_network.entered(spec.network.namespace):
            child = subprocess.Popen(
                command.confined(workspace),
                pass_fds=command.descriptors,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                cwd="/",
                env={"PATH": _PATH},
                start_new_session=True,
            )
        process = VmmProcess(child.pid)
        child.returncode = 0  # VmmProcess reaps it; otherwise Popen would race to.
        undo.callback(process.send_kill)
        (workspace.run_directory / _PID).write_text(str(child.pid))
        undo.pop_all()
    return QemuMachine(workspace, process, monitor)


@contextlib.asynccontextmanager
async def _killed_on_failure(machine: QemuMachine, workspace: Workspace) -> AsyncIterator[None]:
    try:
        yield
    except BaseException as error:
        await to_completion(machine.kill())
        if isinstance(error, VmmError):
            with _error_log(workspace).open(errors="replace") as errors:
                raise VmmError(f"{error.message} {errors.read(300)}".strip()) from None
        raise


def _error_log(workspace: Workspace) -> Path:
    return workspace.run_directory / "errors"


def _connect(path: Path) -> socket.socket:
    """Connecting to a Unix socket either succeeds at once or fails at once."""
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        connection.connect(str(path))
    except OSError:
        connection.close()
        raise
    connection.setblocking(False)
    return connection
