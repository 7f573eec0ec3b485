"""E2B's process.Process service."""

import base64
import signal
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Request, Response
from grpc.aio import UnaryStreamCall
from pydantic import Base64Bytes, Field

from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.e2b import connect
from stockade_gateway.e2b.face import Message, new_router
from stockade_gateway.e2b.sessions import GuestSession, GuestSessions
from stockade_gateway.guests.commands import CHUNK_BYTES, INPUT_SECONDS, MAX_ARGUMENTS, interrupted
from stockade_gateway.http.limits import streams_body
from stockade_gateway.http.sse import Stream
from stockade_gateway.sandboxes.requests import MAX_VARIABLES
from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_services.errors import InvalidArgument, TimedOut

_KEEPALIVE: dict[str, object] = {"event": {"keepalive": {}}}
_STREAMS = {pb.STREAM_STDOUT: "stdout", pb.STREAM_STDERR: "stderr", pb.STREAM_TERMINAL: "pty"}
_SIGNALS = {"SIGNAL_SIGTERM": signal.SIGTERM, "SIGNAL_SIGKILL": signal.SIGKILL}

Number = Annotated[int, Field(ge=0, lt=1 << 32)]


class Size(Message):
    cols: Number = 0
    rows: Number = 0


class Pty(Message):
    size: Size = Size()

    def message(self) -> pb.TerminalSize:
        return pb.TerminalSize(columns=self.size.cols, rows=self.size.rows)


class Config(Message):
    cmd: str
    args: list[str] = Field(default_factory=list, max_length=MAX_ARGUMENTS - 1)
    envs: dict[str, str] = Field(default_factory=dict, max_length=MAX_VARIABLES)
    cwd: str = ""


class Start(Message):
    process: Config
    pty: Pty | None = None
    tag: str = ""
    stdin: bool = True


class Selector(Message):
    pid: Number = 0
    tag: str | None = None

    def message(self) -> pb.ProcessSelector:
        return pb.ProcessSelector(pid=self.pid) if self.tag is None else pb.ProcessSelector(tag=self.tag)


class Selection(Message):
    process: Selector


class Input(Message):
    stdin: Base64Bytes = b""
    pty: Base64Bytes = b""


class SendInput(Selection):
    input: Input


class InputData(Message):
    input: Input


class InputStep(Message):
    start: Selection | None = None
    data: InputData | None = None
    keepalive: dict[str, Any] | None = Field(None, max_length=8)


class SendSignal(Selection):
    signal: Literal["SIGNAL_SIGTERM", "SIGNAL_SIGKILL"]


class Update(Selection):
    pty: Pty


def routes(sessions: GuestSessions, settings: GatewaySettings) -> APIRouter:
    router = new_router(connect.ConnectRoute, "/process.Process")
    Session = Annotated[GuestSession, Depends(sessions.by_access_token)]

    @router.post("/Start")
    async def start(session: Session, request: Request) -> Stream:
        """The call's deadline is the process's lifetime. Hanging up leaves it running."""
        body = await connect.only_message(Start, request)
        config = body.process
        command = pb.Command(
            argv=[config.cmd, *config.args],
            env=config.envs,
            cwd=config.cwd,
            user=session.user,
            tag=body.tag,
            terminal=body.pty.message() if body.pty else None,
        )
        call = pb.ExecRequest(
            **session.target,
            command=command,
            keep_stdin_open=body.stdin,
            timeout_ms=connect.timeout_ms(request),
        )
        return connect.respond(
            _events((await session.guest()).Exec(call)), _KEEPALIVE, settings.keepalive_seconds
        )

    @router.post("/Connect")
    async def attach(session: Session, request: Request) -> Stream:
        body = await connect.only_message(Selection, request)
        call = pb.AttachRequest(**session.target, process=body.process.message(), only_new_output=True)
        return connect.respond(
            _events((await session.guest()).Attach(call)), _KEEPALIVE, settings.keepalive_seconds
        )

    @router.post("/List")
    async def list_processes(session: Session) -> dict[str, object]:
        reply = await (await session.guest()).ListProcesses(pb.ListProcessesRequest(**session.target))
        return {"processes": [_described(process) for process in reply.processes]}

    @router.post("/SendInput")
    async def send_input(session: Session, body: SendInput) -> dict[str, object]:
        await _send(session, body.process, body.input)
        return {}

    @router.post("/StreamInput")
    @streams_body
    async def stream_input(session: Session, request: Request) -> Response:
        selector = None
        async for payload in connect.payloads(request.stream()):
            step = connect.parse(InputStep, payload)
            selector = step.start.process if step.start else selector
            if step.data:
                if selector is None:
                    raise InvalidArgument("Name the process before sending it input.")
                await _send(session, selector, step.data.input)
        return connect.sole_reply({})

    @router.post("/CloseStdin")
    async def close_stdin(session: Session, body: Selection) -> dict[str, object]:
        call = pb.SendInputRequest(**session.target, process=body.process.message(), close=True)
        await (await session.guest()).SendInput(call, timeout=INPUT_SECONDS)
        return {}

    @router.post("/SendSignal")
    async def send_signal(session: Session, body: SendSignal) -> dict[str, object]:
        call = pb.SendSignalRequest(
            **session.target, process=body.process.message(), signal=_SIGNALS[body.signal]
        )
        await (await session.guest()).SendSignal(call)
        return {}

    @router.post("/Update")
    async def resize(session: Session, body: Update) -> dict[str, object]:
        call = pb.ResizeTerminalRequest(
            **session.target, process=body.process.message(), size=body.pty.message()
        )
        await (await session.guest()).ResizeTerminal(call)
        return {}

    return router


async def _send(session: GuestSession, selector: Selector, given: Input) -> None:
    guest, data = await session.guest(), given.stdin or given.pty
    for at in range(0, len(data) or 1, CHUNK_BYTES):
        call = pb.SendInputRequest(
            **session.target, process=selector.message(), data=data[at : at + CHUNK_BYTES]
        )
        await guest.SendInput(call, timeout=INPUT_SECONDS)


def _described(process: pb.Process) -> dict[str, object]:
    command = process.command
    program, *arguments = command.argv or ["/bin/bash", "-c", command.shell]
    config = {"cmd": program, "args": arguments, "envs": dict(command.env), "cwd": command.cwd or None}
    return {"pid": process.pid, "tag": command.tag or None, "config": config}


async def _events(
    call: "UnaryStreamCall[Any, pb.ExecResponse] | UnaryStreamCall[Any, pb.AttachResponse]",
) -> connect.Replies:
    try:
        async for reply in call:
            event = reply.event
            if event.HasField("started"):
                yield {"event": {"start": {"pid": event.started.pid}}}
            elif event.HasField("output"):
                data = base64.b64encode(event.output.data).decode()
                yield {"event": {"data": {_STREAMS[event.output.stream]: data}}}
            else:
                yield {"event": {"end": _end(event.exited)}}
                return
    finally:
        call.cancel()
    raise interrupted()


def _end(ending: pb.ProcessExit) -> dict[str, object]:
    if ending.timed_out:
        raise TimedOut("The command reached its timeout and was killed")
    status = f"exit status {ending.exit_code}"
    if ending.signal:
        name = signal.strsignal(ending.signal) if ending.signal < signal.NSIG else None
        status = f"signal: {(name or 'unknown').lower()}"
    if ending.out_of_memory:
        status += " (out of memory)"
    return {
        "exitCode": -1 if ending.signal else ending.exit_code,
        "exited": not ending.signal,
        "status": status,
        "error": status if ending.exit_code else None,
    }
