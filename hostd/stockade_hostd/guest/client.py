"""What hostd itself asks of a guest, in the course of its life."""

import asyncio
import secrets
import time
from collections.abc import Coroutine, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from stockade_guest.agent.wire import Json
from stockade_hostd.guest import replies
from stockade_hostd.guest.channel import Channel, Dial, Disconnected
from stockade_hostd.guest.processes import Processes
from stockade_hostd.guest.stream import ANSWER_SECONDS
from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_services import errors
from stockade_services.ids import new_id
from stockade_services.logs import get_logger

_SLOW_ANSWER_SECONDS = 0.4
_PING_SECONDS = 5.0
_FLUSH_SECONDS = 300.0
_WARM_SECONDS = 900.0
_CLOSE_SECONDS = 5.0
_KEPT_OUTPUT = 64 << 10
_WARM_FILE = "/tmp/.stockade-warm-up"
log = get_logger()


@dataclass(frozen=True)
class GuestSetup:
    """`env` adds to what the guest has; an empty `user` or `cwd` leaves that as it is."""

    sandbox_id: str
    env: Mapping[str, str] = field(default_factory=dict)
    user: str = ""
    cwd: str = ""


@dataclass(frozen=True)
class GuestInfo:
    kernel: str
    """As the guest reports it."""
    clock_error_ms: float
    """The most by which its clock was behind the host's once it was set, by the host's timing."""


@dataclass(frozen=True)
class RunResult:
    exit_code: int
    output: str
    """The last 64 KiB of both streams."""


class Guest:
    def __init__(self, dial: Dial) -> None:
        self.channel = Channel(dial)
        self.processes = Processes(self.channel)
        self._errands: set[asyncio.Task[None]] = set()

    async def wait_ready(self, timeout: float) -> None:
        """Returns when a guest that is booting answers."""
        deadline = time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0:
            try:
                await self.channel.call("ping", {}, min(left, _PING_SECONDS))
            except (Disconnected, errors.TimedOut):
                await asyncio.sleep(0.05)
            else:
                return
        raise errors.TimedOut(f"The guest did not boot before the timeout of {timeout:.0f} s.")

    async def prepare(self, setup: GuestSetup, timeout: float = ANSWER_SECONDS) -> GuestInfo:
        """Gives a booted or restored guest the time, fresh entropy, its name and its defaults."""
        request = {
            "entropy": secrets.token_hex(64),
            "hostname": setup.sandbox_id,
            "env": dict(setup.env),
            "user": setup.user,
            "cwd": setup.cwd,
        }
        answer, error = await self._tell_time("prepare", request, timeout)
        kernel = answer.get("kernel")
        if not isinstance(kernel, str) or len(kernel) > 64 or not (kernel.isascii() and kernel.isprintable()):
            raise replies.malformed("a malformed kernel release")
        if error > _SLOW_ANSWER_SECONDS:
            # Its memory was still arriving, so the time was stale when it read it.
            error = await self.set_clock()
        return GuestInfo(kernel, error * 1000)

    async def set_clock(self) -> float:
        """Returns the most by which the guest's clock is now behind, in seconds."""
        _, error = await self._tell_time("clock", {}, ANSWER_SECONDS)
        return error

    async def run(self, shell_line: str, *, timeout: float = ANSWER_SECONDS, user: str = "") -> RunResult:
        request = pb.ExecRequest(
            command=pb.Command(shell=shell_line, user=user), timeout_ms=int(timeout * 1000)
        )
        output, exit_code = b"", -1
        try:
            async with (
                asyncio.timeout(timeout + ANSWER_SECONDS),
                aclosing(self.processes.start(new_id("proc_"), request)) as events,
            ):
                async for event in events:
                    output = (output + event.output.data)[-_KEPT_OUTPUT:]
                    exit_code = event.exited.exit_code
        except TimeoutError:
            raise errors.TimedOut("The guest did not end a command at its timeout.") from None
        return RunResult(exit_code, output.decode(errors="replace"))

    async def start(self, shell_line: str, *, user: str = "") -> None:
        request = pb.ExecRequest(command=pb.Command(shell=shell_line, user=user), background=True)
        async for _ in self.processes.start(new_id("proc_"), request):
            pass

    async def warm_up(self, interpreter: bool = False) -> None:
        """Runs the paths of a first request, so that a bake holds their code and data in memory."""
        for _ in range(3):
            upload = {"path": _WARM_FILE, "user": "", "metadata": {}}
            with await self.channel.open("write", upload) as stream:
                await stream.send(b"warm")
                stream.end()
                await stream.outcome()
            await self.run(f"cat {_WARM_FILE}; ls /")
            await self.channel.call("remove", {"path": _WARM_FILE, "recursive": False})
        await self.run("python3 -c 'import json, os, re'")
        if interpreter:
            await self.channel.call("context.warm", {}, _WARM_SECONDS)
        await self.settle()

    async def settle(self) -> None:
        """Ends a boot: the agent keeps its own pages in memory from now on."""
        await self.channel.call("settle", {}, _FLUSH_SECONDS)

    async def expect_name(self) -> None:
        """Ends a bake: flushes the guest's files, and makes ready for the name that each clone will get."""
        await self.channel.call("expect_name", {"example": "0" * len(new_id("sbx"))}, _FLUSH_SECONDS)

    async def sync(self) -> None:
        await self.channel.call("sync", {}, _FLUSH_SECONDS)

    async def mount_volume(self, device: str, path: str, read_only: bool) -> None:
        await self.channel.call("mount", {"device": device, "path": path, "read_only": read_only})

    def reset(self) -> None:
        """Drops the connection. Commands that are being followed go on; transfers and tunnels fail."""
        self.channel.reset()

    def errand(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs work that outlives its call, and that `close` waits for."""
        task = asyncio.create_task(work)
        self._errands.add(task)
        task.add_done_callback(self._errand_done)
        return task

    async def close(self) -> None:
        """Fails every call, and lets the records of unfinished commands be written."""
        self.channel.close()
        if self._errands:
            await asyncio.wait(self._errands, timeout=_CLOSE_SECONDS)

    async def _tell_time(self, op: str, request: Json, timeout: float) -> tuple[Json, float]:
        """Makes a call with the time in it. Returns the answer, and how long that took."""
        await self.channel.connect(timeout)  # Over vsock the guest must answer, and it may be paging in.
        began = time.monotonic()
        answer = await self.channel.call(op, {**request, "time_ns": time.time_ns()}, timeout)
        return answer, time.monotonic() - began

    def _errand_done(self, task: asyncio.Task[None]) -> None:
        self._errands.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a record about a guest was not written", exc_info=error)
