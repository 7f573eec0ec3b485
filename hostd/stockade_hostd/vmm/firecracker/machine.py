"""One running Firecracker."""

import asyncio
import contextlib
import errno
import os
import re
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

from stockade_guest.agent.wire import VSOCK_PORT
from stockade_hostd.host import sparse
from stockade_hostd.vmm import pages
from stockade_hostd.vmm.firecracker import api, requests
from stockade_hostd.vmm.firecracker.jail import EXCHANGE, MEMORY, SAVED_MEMORY, SAVED_STATE, VSOCK, Jail
from stockade_hostd.vmm.firecracker.output import Tail
from stockade_hostd.vmm.process import VmmProcess
from stockade_hostd.vmm.protocol import CONSOLE_LIMIT_BYTES, Disk
from stockade_hostd.vmm.qmp import VmmError
from stockade_services.logs import get_logger

log = get_logger()

LOG_LIMIT_BYTES = 4096
_STATE_LIMIT_BYTES = 16 << 20
_MEMORY_LIMIT_BYTES = 1 << 40
# Long enough for a guest whose memory is still arriving. Callers set the deadlines that users see.
_CONNECT_SECONDS = 900
_HANDSHAKE_LIMIT_BYTES = 32
_STOPPED_AT_MEMORY = f"Cannot perform open on the memory backing file: {os.strerror(errno.EISDIR)}"


class FirecrackerMachine:
    def __init__(self, jail: Jail, process: VmmProcess, *, started: bool) -> None:
        self._jail = jail
        self._process = process
        self._started = self._agent_is_up = started
        self._reset_pending = started and not jail.release.waits_for_vsock_reset
        self._console = Tail(jail.console_pipe, CONSOLE_LIMIT_BYTES)
        self.log = Tail(jail.log_pipe, LOG_LIMIT_BYTES)
        self._end = asyncio.create_task(self._follow())

    @property
    def pid(self) -> int:
        return self._process.pid

    async def pause(self) -> None:
        if self._started:
            await api.call(self._jail, requests.PAUSE)

    async def resume(self) -> None:
        await api.call(self._jail, requests.RESUME if self._started else requests.START)
        self._started = True

    async def connect_agent(self) -> socket.socket:
        async with asyncio.timeout(_CONNECT_SECONDS):
            while True:
                try:
                    connection = await self._handshake()
                except ConnectionRefusedError:
                    # Firecracker waits 2 s for an answer, which a guest that is paging in can miss.
                    if not (self._agent_is_up and self._process.alive):
                        raise
                    await asyncio.sleep(0.05)
                    continue
                if not self._reset_pending:
                    return connection
                # Saving queues a vsock reset for the guest, which cuts every connection that it has by then.
                # This one may have overtaken the reset, or have been asked for before the save.
                connection.close()
                self._reset_pending = False

    async def save_state(self, state: Path) -> None:
        # Firecracker has no call for the state alone, but it writes and syncs the state before it opens the
        # memory file. Naming a directory stops it exactly there. A diff snapshot would instead need
        # dirty-page tracking in every guest, and would copy each changed page only to have it thrown away.
        with self._saving():
            try:
                await api.call(self._jail, requests.save(EXCHANGE))
            except api.Refused as refusal:
                if _STOPPED_AT_MEMORY not in refusal.message:
                    raise
            self._collect(SAVED_STATE, state, _STATE_LIMIT_BYTES)

    async def save_all(self, state: Path, memory: Path) -> None:
        with self._saving():
            await api.call(self._jail, requests.save(SAVED_MEMORY))
            self._collect(SAVED_STATE, state, _STATE_LIMIT_BYTES)
            await asyncio.to_thread(self._collect, SAVED_MEMORY, memory, _MEMORY_LIMIT_BYTES)

    def ram(self) -> Sequence[pages.RamRegion]:
        return pages.mapped_regions(self.pid, os.lstat(f"/proc/{self.pid}/root{MEMORY}"))

    async def replace_disk(self, disk: Disk) -> None:
        self._jail.place(disk)
        await api.call(self._jail, requests.reopen_disk(disk.name))

    async def console(self) -> bytes:
        return self._console.read()

    async def wait(self) -> None:
        await asyncio.shield(self._end)

    async def kill(self) -> None:
        self._process.send_kill()
        await self.wait()

    async def configure(self, steps: Iterator[requests.Request]) -> None:
        """Waits for the new process to listen, then sends it those requests."""
        delay = 0.0005
        while not self._jail.listening():
            if not self._process.alive:
                raise VmmError("Firecracker exited as it started.")
            await asyncio.sleep(delay := min(delay * 1.3, 0.05))
        for request in steps:
            await api.call(self._jail, request)

    async def catch_up(self) -> None:
        """Learns how far an earlier hostd got with this machine."""
        self._started = (await api.call(self._jail, requests.DESCRIBE)).get("state") != "Not started"
        self._reset_pending = self._started

    async def _handshake(self) -> socket.socket:
        loop = asyncio.get_running_loop()
        with contextlib.ExitStack() as undo:
            connection = undo.enter_context(self._jail.connect(VSOCK))
            await loop.sock_sendall(connection, b"CONNECT %d\n" % VSOCK_PORT)
            reply = b""
            # A byte at a time, because the agent's first frame may follow the line at once.
            while not reply.endswith(b"\n") and len(reply) < _HANDSHAKE_LIMIT_BYTES:
                if not (byte := await loop.sock_recv(connection, 1)):
                    break
                reply += byte
            if not (reply.startswith(b"OK ") and reply.endswith(b"\n")):
                raise ConnectionRefusedError(errno.ECONNREFUSED, "The guest's agent is not listening.")
            undo.pop_all()
        return connection

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        self._reset_pending = True
        try:
            yield
        finally:
            for name in (SAVED_STATE, SAVED_MEMORY):
                self._jail.exchanged(name).unlink(missing_ok=True)

    def _collect(self, name: str, target: Path, most_bytes: int) -> None:
        with self._jail.written(name, most_bytes) as source:
            sparse.compact(source, target)

    async def _follow(self) -> None:
        try:
            await self._process.wait()
        finally:
            self._console.close()
            self.log.close()
        if blocked := re.search(rb"intercepting a bad syscall \((\d+)\)", self.log.read()):
            log.error("seccomp ended a VMM", workspace=self._jail.workspace.id, syscall=int(blocked[1]))
