"""/v1/sandboxes/{id}/exec and /processes."""

import base64
import codecs
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, StrictInt

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.guests.commands import (
    BackgroundCommand,
    Command,
    Commands,
    Events,
    Terminal,
    collect,
    interrupted,
)
from stockade_gateway.http.limits import streams_body
from stockade_gateway.http.sse import (
    EVENT_STREAM,
    Frames,
    Stream,
    event_stream,
    slow_json,
    with_pauses,
)
from stockade_gateway.identity.dependencies import SandboxUser
from stockade_protos.host.v1 import guest_pb2

QUIET_SECONDS = 1.0
RAW_BODY: dict[str, Any] = {
    "requestBody": {
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    }
}

Encoding = Literal["text", "base64"]


class Exec(Command):
    encoding: Encoding = Field(
        "text", description="`base64` keeps every byte; `text` replaces what is not UTF-8."
    )


class Signal(Body):
    signal: str | StrictInt = Field(examples=["SIGTERM"])


class Exit(BaseModel):
    exit_code: int = Field(description="128 plus the signal after one, and 124 after a timeout.")
    signal: int | None
    timed_out: bool
    oom_killed: bool
    duration_ms: int
    cpu_ms: int
    peak_memory_bytes: int


class Result(Exit):
    process_id: str
    stdout: str
    stderr: str
    truncated: bool = Field(
        description="Output is missing. Each stream is cut at 16 MiB; stream to get more."
    )


class LateFailure(BaseModel):
    """A failure after the gateway had to begin its answer, to keep the connection alive."""

    error: str
    code: str
    request_id: str
    status: int
    exit_code: Literal[-1]
    stderr: str


class Process(BaseModel):
    id: str
    pid: int
    cmd: str | None
    argv: list[str]
    cwd: str
    user: str
    tag: str | None
    pty: bool
    running: bool
    exit: Exit | None


def _exit(ending: guest_pb2.ProcessExit) -> Exit:
    return Exit(
        exit_code=ending.exit_code,
        signal=ending.signal or None,
        timed_out=ending.timed_out,
        oom_killed=ending.out_of_memory,
        duration_ms=ending.duration_ms,
        cpu_ms=ending.cpu_ms,
        peak_memory_bytes=ending.peak_memory_bytes,
    )


def _process(process: guest_pb2.Process) -> Process:
    command, ended = process.command, process.HasField("exit")
    return Process(
        id=process.id,
        pid=process.pid,
        cmd=command.shell or None,
        argv=list(command.argv) or ["sh", "-c", command.shell],
        cwd=command.cwd,
        user=command.user,
        tag=command.tag or None,
        pty=command.HasField("terminal"),
        running=not ended,
        exit=_exit(process.exit) if ended else None,
    )


async def _result(events: Events, encoding: Encoding) -> Result:
    finished = await collect(events)
    stdout, stderr = (
        data.decode(errors="replace") if encoding == "text" else base64.b64encode(data).decode()
        for data in (finished.stdout, finished.stderr)
    )
    return Result(
        **dict(_exit(finished.exit)),
        process_id=finished.process_id,
        stdout=stdout,
        stderr=stderr,
        truncated=finished.truncated,
    )


def _failed(error: dict[str, object]) -> dict[str, object]:
    """For clients that look only at the exit code and stderr."""
    return {**error, "exit_code": -1, "stderr": error["error"]}


async def _frames(events: Events, encoding: Encoding, position: int = 0, *, follow: bool = True) -> Frames:
    decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")}
    async with aclosing(events if follow else _until_quiet(events)) as source:
        async for event in source:
            if event.HasField("started"):
                yield "start", {"process_id": event.started.id, "pid": event.started.pid}
            elif event.HasField("output"):
                output = event.output
                if output.offset > position:
                    yield "gap", {"bytes": output.offset - position}
                position = output.offset + len(output.data)
                name = "stderr" if output.stream == guest_pb2.STREAM_STDERR else "stdout"
                if encoding == "base64":
                    yield name, {"chunk": base64.b64encode(output.data).decode(), "offset": position}
                elif text := decoders[name].decode(output.data):
                    # The cursor stops short of half a character, so that attaching there reads all of it.
                    yield name, {"chunk": text, "offset": position - len(decoders[name].getstate()[0])}
            else:
                for name, decoder in decoders.items():
                    if text := decoder.decode(b"", final=True):
                        yield name, {"chunk": text, "offset": position}
                yield "exit", _exit(event.exited).model_dump()
                return
    if follow:
        raise interrupted()


async def _until_quiet(events: Events) -> Events:
    async with aclosing(with_pauses(events, QUIET_SECONDS)) as paced:
        async for event in paced:
            if event is None:
                return
            yield event


def routes(commands: Commands, settings: GatewaySettings) -> APIRouter:
    router = APIRouter(prefix="/v1/sandboxes/{sandbox_id}", tags=["commands"])

    @router.post("/exec", response_model=Result | LateFailure)
    async def run_command(principal: SandboxUser, sandbox_id: str, body: Exec) -> Response:
        """Run a command to its end. A failure or a timeout of the command is still a 200."""
        events = await commands.run(principal, sandbox_id, body)
        return await slow_json(_result(events, body.encoding), settings.keepalive_seconds, _failed)

    @router.post("/exec/stream", response_class=Stream, responses=EVENT_STREAM)
    async def stream_command(principal: SandboxUser, sandbox_id: str, body: Exec) -> Stream:
        """Events: `start`, `stdout`, `stderr`, then `exit` or `error`. Hanging up kills the command."""
        events = await commands.run(principal, sandbox_id, body)
        return event_stream(_frames(events, body.encoding), settings.keepalive_seconds)

    @router.post("/processes", status_code=201)
    async def start_process(principal: SandboxUser, sandbox_id: str, body: BackgroundCommand) -> Process:
        """Start a command that runs on without the caller, on a terminal if `pty` is given."""
        return _process(await commands.start(principal, sandbox_id, body))

    @router.get("/processes")
    async def list_processes(
        principal: SandboxUser,
        sandbox_id: str,
        exited: Annotated[bool, Query(description="Also those that have lately ended.")] = False,
    ) -> list[Process]:
        return [_process(found) for found in await commands.find(principal, sandbox_id, exited=exited)]

    @router.get("/processes/{process_id}")
    async def get_process(principal: SandboxUser, sandbox_id: str, process_id: str) -> Process:
        return _process(await commands.get(principal, sandbox_id, process_id))

    @router.delete("/processes/{process_id}", status_code=204)
    async def kill_process(principal: SandboxUser, sandbox_id: str, process_id: str) -> None:
        """Kill it and all that it started."""
        await commands.send_signal(principal, sandbox_id, process_id, "SIGKILL")

    @router.get("/processes/{process_id}/output", response_class=Stream, responses=EVENT_STREAM)
    async def attach_to_process(
        principal: SandboxUser,
        sandbox_id: str,
        process_id: str,
        offset: Annotated[int, Query(ge=0, le=2**53, description="The `offset` of the last chunk read.")] = 0,
        encoding: Encoding = "text",
        follow: Annotated[bool, Query(description="When false, it ends at the first silent second.")] = True,
    ) -> Stream:
        """The events of `/exec/stream`, and `gap` where output was dropped unread. Hanging up is harmless."""
        events = await commands.attach(principal, sandbox_id, process_id, offset)
        return event_stream(_frames(events, encoding, offset, follow=follow), settings.keepalive_seconds)

    @router.post("/processes/{process_id}/stdin", status_code=204, openapi_extra=RAW_BODY)
    @streams_body
    async def send_input(
        principal: SandboxUser,
        request: Request,
        sandbox_id: str,
        process_id: str,
        close: Annotated[bool, Query(description="End the input after this.")] = False,
    ) -> None:
        await commands.send_input(principal, sandbox_id, process_id, request.stream(), close=close)

    @router.post("/processes/{process_id}/signal", status_code=204)
    async def signal_process(principal: SandboxUser, sandbox_id: str, process_id: str, body: Signal) -> None:
        await commands.send_signal(principal, sandbox_id, process_id, body.signal)

    @router.post("/processes/{process_id}/resize", status_code=204)
    async def resize_terminal(
        principal: SandboxUser, sandbox_id: str, process_id: str, body: Terminal
    ) -> None:
        await commands.resize(principal, sandbox_id, process_id, body)

    return router
