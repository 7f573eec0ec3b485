"""Starting and following a guest's processes, across broken connections."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

from stockade_guest.agent import wire
from stockade_guest.agent.wire import Json
from stockade_hostd.guest import replies
from stockade_hostd.guest.channel import Channel, Disconnected
from stockade_hostd.guest.stream import ANSWER_SECONDS, Stream
from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_services import errors

MAX_FIRST_INPUT = 2 << 20
MAX_TIMEOUT_MS = 366 * 24 * 3600 * 1000
_MAX_LISTED_BYTES = 8 << 20
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.05, 2.0
_STREAMS = {wire.STDOUT: pb.STREAM_STDOUT, wire.STDERR: pb.STREAM_STDERR, wire.TERMINAL: pb.STREAM_TERMINAL}

Events = AsyncGenerator[pb.ProcessEvent, None]


def check_exec(request: pb.ExecRequest) -> None:
    command = request.command
    if command.shell and command.argv:
        raise errors.InvalidArgument("Give a shell line or a program with arguments, not both.")
    if any("\0" in text for text in (command.shell, command.cwd, *command.argv)):
        raise errors.InvalidArgument("A command and its directory cannot hold a NUL.")
    if len(request.stdin) > MAX_FIRST_INPUT:
        raise errors.TooLarge("stdin is over 2 MiB. Keep it open and send it in parts, or upload a file.")
    check_conditions(command.env, request.timeout_ms)


def check_conditions(env: Mapping[str, str], timeout_ms: int) -> None:
    if any(not name or "=" in name or "\0" in name + value for name, value in env.items()):
        raise errors.InvalidArgument("An environment variable has no name, '=' in its name, or a NUL.")
    if timeout_ms > MAX_TIMEOUT_MS:
        raise errors.InvalidArgument("A timeout is at most a year.")


def selected(selector: pb.ProcessSelector) -> Json:
    key = selector.WhichOneof("selector")
    if key is None:
        raise errors.InvalidArgument("Name a process by its id, pid or tag.")
    return {"process": {key: getattr(selector, key)}}


class Processes:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def start(self, process_id: str, request: pb.ExecRequest) -> Events:
        """The host names the process, so that it can find it again if the first answer is lost."""
        opening = {
            "id": process_id,
            "command": _command_json(request.command),
            "input": bool(request.stdin) or request.keep_stdin_open,
            "timeout_ms": request.timeout_ms,
            "background": request.background,
        }
        seconds = request.timeout_ms / 1000 or None
        async with aclosing(
            self._follow(await self._channel.open_long("exec", opening), process_id, seconds)
        ) as run:
            started = await anext(run)
            if request.stdin:
                await self._first_input(process_id, request)
            yield started
            if not request.background:
                async for event in run:
                    yield event

    async def attach(self, process: Json, offset: int, *, only_new_output: bool) -> Events:
        opening = {**process, "offset": offset, "only_new_output": only_new_output}
        async with aclosing(self._follow(await self._channel.open("attach", opening), "", None)) as run:
            async for event in run:
                yield event

    async def wait(self, process_id: str) -> pb.ProcessExit:
        delay = _FIRST_RETRY_SECONDS
        while True:
            try:
                with await self._channel.open("wait", {"process": {"id": process_id}}) as stream:
                    return replies.build(pb.ProcessExit, await stream.outcome(None))
            except Disconnected:
                await asyncio.sleep(delay)
                delay = min(delay * 2, _LAST_RETRY_SECONDS)

    async def send_input(self, process: Json, data: bytes, *, close: bool) -> None:
        with await self._channel.open("input", {**process, "bytes": len(data), "close": close}) as stream:
            await stream.send(data, None)
            stream.end()
            await stream.outcome(None)

    async def list(self, *, include_exited: bool) -> pb.ListProcessesResponse:
        listed, size = pb.ListProcessesResponse(), 0
        with await self._channel.open("processes", {"include_exited": include_exited}) as stream:
            while isinstance(part := await stream.receive(), dict):
                process = replies.build(pb.Process, part)
                replies.clamp(process.started_at)
                size += process.ByteSize() + 1024
                if size > _MAX_LISTED_BYTES:
                    raise errors.TooLarge("The commands in this sandbox come to over 8 MiB of text.")
                listed.processes.append(process)
        return listed

    async def _first_input(self, process_id: str, request: pb.ExecRequest) -> None:
        close = not request.keep_stdin_open and not request.command.HasField("terminal")
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await self.send_input({"process": {"id": process_id}}, request.stdin, close=close)
        except errors.NotFound:
            return  # It has ended without reading.
        except TimeoutError:
            raise errors.TimedOut("The sandbox did not take the input before the timeout.") from None

    async def _follow(self, stream: Stream, process_id: str, seconds: float | None) -> Events:
        deadline = None if seconds is None else time.monotonic() + seconds
        offset: int | None = None
        while True:
            try:
                with stream:
                    first = await stream.message()
                    if offset is None:
                        started = replies.build(
                            pb.ProcessStarted, {key: first.get(key) for key in ("id", "pid")}
                        )
                        process_id = started.id = process_id or started.id
                        offset = replies.build(pb.ProcessOutput, {"offset": first.get("offset")}).offset
                        yield pb.ProcessEvent(started=started)
                    while (data := await stream.data(patience(deadline))) is not None:
                        output = parse_output(data)
                        offset = output.offset + len(output.data)
                        yield pb.ProcessEvent(output=output)
                yield pb.ProcessEvent(exited=replies.build(pb.ProcessExit, stream.result))
                return
            except Disconnected:
                if not process_id:
                    raise
            stream = await self._reopen({"process": {"id": process_id}, "offset": offset or 0})

    async def _reopen(self, request: Json) -> Stream:
        """Ends when the guest is reached or the channel is closed, which the sandbox's TTL bounds."""
        delay = _FIRST_RETRY_SECONDS
        while True:
            await asyncio.sleep(delay)
            try:
                return await self._channel.open("attach", request)
            except Disconnected:
                delay = min(delay * 2, _LAST_RETRY_SECONDS)


def patience(deadline: float | None) -> float | None:
    """The guest enforces a command's timeout. This is for a guest that does not."""
    return None if deadline is None else max(deadline - time.monotonic(), 0) + ANSWER_SECONDS


def parse_output(data: bytes) -> pb.ProcessOutput:
    if len(data) <= wire.OUTPUT.size or data[0] not in _STREAMS:
        raise replies.malformed("malformed output")
    channel, offset = wire.OUTPUT.unpack_from(data)
    return pb.ProcessOutput(stream=_STREAMS[channel], offset=offset, data=data[wire.OUTPUT.size :])


def _command_json(command: pb.Command) -> Json:
    fields: Json = {"argv": list(command.argv)} if command.argv else {"shell": command.shell}
    fields.update((key, value) for key in ("cwd", "user", "tag") if (value := getattr(command, key)))
    if command.env:
        fields["env"] = dict(command.env)
    if command.HasField("terminal"):
        fields["terminal"] = {"columns": command.terminal.columns, "rows": command.terminal.rows}
    return fields
