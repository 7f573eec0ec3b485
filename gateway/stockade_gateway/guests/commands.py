"""Runs commands in a sandbox, and follows them."""

import base64
import binascii
import signal
from collections.abc import AsyncGenerator, AsyncIterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Self

from pydantic import Field, StrictBool, model_validator

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.principal import Principal
from stockade_gateway.identity.orgs import LONGEST_TTL_SECONDS
from stockade_gateway.sandboxes.access import Access, outlasts_hibernation
from stockade_gateway.sandboxes.requests import Env
from stockade_protos.host.v1 import guest_pb2
from stockade_services.errors import InvalidArgument, NotFound, StockadeError, TooLarge, Unavailable
from stockade_services.tasks import Tasks

MAX_ARGUMENTS = 16_384
MAX_STDIN_BYTES = 2 << 20
MAX_BUFFERED_BYTES = 16 << 20
CHUNK_BYTES = 1 << 20
INPUT_SECONDS = 3600.0

Path = Annotated[str, Field(min_length=1, max_length=4096)]
User = Annotated[str, Field(max_length=256)]
Events = AsyncGenerator[guest_pb2.ProcessEvent, None]


class Terminal(Body):
    cols: int = Field(ge=1, le=10_000, strict=True)
    rows: int = Field(ge=1, le=10_000, strict=True)

    def message(self) -> guest_pb2.TerminalSize:
        return guest_pb2.TerminalSize(columns=self.cols, rows=self.rows)


class Command(Body):
    may_hold_nul: ClassVar[frozenset[str]] = frozenset({"stdin"})

    cmd: str | None = Field(None, min_length=1, description="A line for the shell. Give this or `argv`.")
    argv: list[str] | None = Field(
        None, min_length=1, max_length=MAX_ARGUMENTS, description="A program and its arguments."
    )
    env: Env | None = None
    cwd: Path | None = None
    user: User | None = None
    timeout_seconds: float | None = Field(
        None, ge=0, le=LONGEST_TTL_SECONDS, strict=True, description="Then all that it started is killed."
    )
    stdin: str | None = None
    stdin_base64: str | None = Field(None, description="Input that is not text.")

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if (self.cmd is None) == (self.argv is None):
            raise ValueError("Give either cmd or argv")
        if self.stdin is not None and self.stdin_base64 is not None:
            raise ValueError("Give stdin or stdin_base64, not both")
        return self

    def message(self) -> guest_pb2.ExecRequest:
        try:
            stdin = (self.stdin or "").encode() or base64.b64decode(self.stdin_base64 or "", validate=True)
        except (binascii.Error, ValueError):
            raise InvalidArgument("stdin_base64 is not base64.") from None
        if len(stdin) > MAX_STDIN_BYTES:
            raise TooLarge(
                f"A command's first input can be {MAX_STDIN_BYTES >> 20} MiB. Stream more to a process."
            )
        command = guest_pb2.Command(
            shell=self.cmd or "", argv=self.argv, env=self.env, cwd=self.cwd or "", user=self.user or ""
        )
        timeout_ms = max(1, round(self.timeout_seconds * 1000)) if self.timeout_seconds else 0
        return guest_pb2.ExecRequest(command=command, stdin=stdin, timeout_ms=timeout_ms)


class BackgroundCommand(Command):
    keep_stdin_open: StrictBool | None = None
    pty: Terminal | None = None
    tag: Annotated[str, Field(max_length=256)] | None = None

    def message(self) -> guest_pb2.ExecRequest:
        request = super().message()
        request.keep_stdin_open = bool(self.keep_stdin_open)
        request.command.tag = self.tag or ""
        if self.pty:
            request.command.terminal.CopyFrom(self.pty.message())
        return request


@dataclass
class Finished:
    process_id: str = ""
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    truncated: bool = False
    exit: guest_pb2.ProcessExit = field(default_factory=guest_pb2.ProcessExit)


async def collect(events: Events, limit: int = MAX_BUFFERED_BYTES) -> Finished:
    """Wait for a command's end, keeping up to `limit` bytes of each stream."""
    finished, position = Finished(), 0
    async with aclosing(events):
        async for event in events:
            if event.HasField("started"):
                finished.process_id = event.started.id
            elif event.HasField("output"):
                output = event.output
                kept = finished.stderr if output.stream == guest_pb2.STREAM_STDERR else finished.stdout
                finished.truncated |= output.offset > position or len(kept) + len(output.data) > limit
                kept += output.data[: limit - len(kept)]
                position = output.offset + len(output.data)
            else:
                finished.exit = event.exited
                return finished
    raise interrupted()


def interrupted() -> StockadeError:
    return Unavailable(
        "The command's stream broke off, and its outcome is unknown.", code="stream_interrupted"
    )


def signal_number(given: str | int) -> int:
    text = str(given).upper()
    if text.isascii() and text.isdigit() and len(text) < 3 and 1 <= int(text) <= 64:
        return int(text)
    if known := signal.Signals.__members__.get("SIG" + text.removeprefix("SIG")):
        return known.value
    raise InvalidArgument("A signal is a name such as SIGTERM, or a number from 1 to 64.")


@dataclass
class Commands:
    _access: Access
    _tasks: Tasks

    @outlasts_hibernation
    async def run(self, principal: Principal, sandbox_id: str, command: Command) -> Events:
        """Its events, from `started` to `exited`. Closing them early kills it."""
        request = command.message()
        request.caller.CopyFrom(principal.caller)
        request.sandbox_id = sandbox_id
        _, host = await self._access.reach(principal, sandbox_id)

        async def kill(process_id: str) -> None:
            call = guest_pb2.SendSignalRequest(
                caller=principal.caller,
                sandbox_id=sandbox_id,
                process=_by_id(process_id),
                signal=signal.SIGKILL,
            )
            with suppress(StockadeError):
                await host.guest.SendSignal(call)

        async def events() -> Events:
            running = ""
            call = host.guest.Exec(request)
            try:
                async for reply in call:
                    running = "" if reply.event.HasField("exited") else reply.event.started.id or running
                    yield reply.event
            except StockadeError:
                running = ""  # The caller did not leave, and may attach again.
                raise
            finally:
                call.cancel()
                if running:
                    self._tasks.spawn(kill(running), name="kill-abandoned-command")

        return await _begun(events())

    @outlasts_hibernation
    async def start(self, principal: Principal, sandbox_id: str, command: Command) -> guest_pb2.Process:
        """It runs on without the caller."""
        request = command.message()
        request.MergeFrom(
            guest_pb2.ExecRequest(caller=principal.caller, sandbox_id=sandbox_id, background=True)
        )
        _, host = await self._access.reach(principal, sandbox_id)
        for reply in [reply async for reply in host.guest.Exec(request)]:
            started = reply.event.started
            return guest_pb2.Process(id=started.id, pid=started.pid, command=request.command)
        raise interrupted()

    @outlasts_hibernation
    async def attach(self, principal: Principal, sandbox_id: str, process_id: str, offset: int = 0) -> Events:
        _, host = await self._access.reach(principal, sandbox_id)
        request = guest_pb2.AttachRequest(
            caller=principal.caller, sandbox_id=sandbox_id, process=_by_id(process_id), offset=offset
        )

        async def events() -> Events:
            call = host.guest.Attach(request)
            try:
                async for reply in call:
                    yield reply.event
            finally:
                call.cancel()

        return await _begun(events())

    @outlasts_hibernation
    async def find(
        self, principal: Principal, sandbox_id: str, *, exited: bool
    ) -> Sequence[guest_pb2.Process]:
        _, host = await self._access.reach(principal, sandbox_id)
        call = guest_pb2.ListProcessesRequest(
            caller=principal.caller, sandbox_id=sandbox_id, include_exited=exited
        )
        return (await host.guest.ListProcesses(call)).processes

    async def get(self, principal: Principal, sandbox_id: str, process_id: str) -> guest_pb2.Process:
        for process in await self.find(principal, sandbox_id, exited=True):
            if process.id == process_id:
                return process
        raise NotFound("This sandbox has no such process, or it ended long ago.", code="process_not_found")

    async def send_input(
        self,
        principal: Principal,
        sandbox_id: str,
        process_id: str,
        data: AsyncIterable[bytes],
        *,
        close: bool,
    ) -> None:
        _, host = await self._access.reach(principal, sandbox_id)
        call = guest_pb2.SendInputRequest(
            caller=principal.caller, sandbox_id=sandbox_id, process=_by_id(process_id)
        )
        async for piece in data:
            for start in range(0, len(piece), CHUNK_BYTES):
                call.data = piece[start : start + CHUNK_BYTES]
                await host.guest.SendInput(call, timeout=INPUT_SECONDS)
        if close or not call.data:
            call.data, call.close = b"", close
            await host.guest.SendInput(call, timeout=INPUT_SECONDS)

    @outlasts_hibernation
    async def send_signal(
        self, principal: Principal, sandbox_id: str, process_id: str, given: str | int
    ) -> None:
        _, host = await self._access.reach(principal, sandbox_id)
        await host.guest.SendSignal(
            guest_pb2.SendSignalRequest(
                caller=principal.caller,
                sandbox_id=sandbox_id,
                process=_by_id(process_id),
                signal=signal_number(given),
            )
        )

    @outlasts_hibernation
    async def resize(self, principal: Principal, sandbox_id: str, process_id: str, size: Terminal) -> None:
        _, host = await self._access.reach(principal, sandbox_id)
        await host.guest.ResizeTerminal(
            guest_pb2.ResizeTerminalRequest(
                caller=principal.caller,
                sandbox_id=sandbox_id,
                process=_by_id(process_id),
                size=size.message(),
            )
        )


def _by_id(process_id: str) -> guest_pb2.ProcessSelector:
    return guest_pb2.ProcessSelector(id=process_id)


async def _begun(events: Events) -> Events:
    """Waits for the first event, so that a command that cannot start is an error and not a stream."""
    first = await anext(events, None)
    if first is None:
        raise interrupted()

    async def all_events() -> Events:
        async with aclosing(events):
            yield first
            async for event in events:
                yield event

    return all_events()
