"""E2B's process.Process service."""

import base64
import signal
from typing import Annotated, Any, Literal

from fastapi import Request, Response
from grpc.aio import UnaryStreamCall
from pydantic import Base64Bytes, Field

from stockade_gateway.e2b import connect
from stockade_gateway.e2b.face import Message, new_router
from stockade_gateway.e2b.visits import Visit, Visitor
from stockade_gateway.guests.commands import CHUNK_BYTES, INPUT_SECONDS, interrupted
from stockade_gateway.http.limits import streams_body
from stockade_gateway.http.sse import Stream
from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_services.errors import InvalidArgument, TimedOut

_STREAMS = {pb.STREAM_STDOUT: "stdout", pb.STREAM_STDERR: "stderr", pb.STREAM_TERMINAL: "pty"}
_SIGNALS = {"SIGNAL_SIGTERM": signal.SIGTERM, "SIGNAL_SIGKILL": signal.SIGKILL}

Number = Annotated[int, Field(ge=0, lt=1 << 32)]
router = new_router(connect.ConnectRoute, "/process.Process")


class Size(Message):
    cols: Number = 0
    rows: Number = 0


class Pty(Message):
    size: Size = Size()

    def message(self) -> pb.TerminalSize:
        return pb.TerminalSize(columns=self.size.cols, rows=self.size.rows)


class Config(Message):
    cmd: str
    args: list[str] = Field(default_factory=list)
    envs: dict[str, str] = Field(default_factory=dict)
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
    keepalive: dict[str, Any] | None = None


class SendSignal(Selection):
    signal: Literal["SIGNAL_SIGTERM", "SIGNAL_SIGKILL"]


class Update(Selection):
    pty: Pty


@router.post("/Start")
async def start(visit: Visitor, request: Request) -> Stream:
    """The call's deadline is the process's lifetime. Hanging up leaves it running."""
    body = await connect.only_message(Start, request)
    config = body.process
    command = pb.Command(
        argv=[config.cmd, *config.args],
        env=config.envs,
        cwd=config.cwd,
        user=visit.user,
        tag=body.tag,
        terminal=body.pty.message() if body.pty else None,
    )
    call = pb.ExecRequest(
        **visit.target, command=command, keep_stdin_open=body.stdin, timeout_ms=connect.timeout_ms(request)
    )
    return _respond(visit, (await visit.host()).guest.Exec(call))


@router.post("/Connect")
async def attach(visit: Visitor, request: Request) -> Stream:
    body = await connect.only_message(Selection, request)
    call = pb.AttachRequest(**visit.target, process=body.process.message(), only_new_output=True)
    return _respond(visit, (await visit.host()).guest.Attach(call))


@router.post("/List")
async def list_processes(visit: Visitor) -> dict[str, object]:
    reply = await (await visit.host()).guest.ListProcesses(pb.ListProcessesRequest(**visit.target))
    return {"processes": [_described(process) for process in reply.processes]}


@router.post("/SendInput")
async def send_input(visit: Visitor, body: SendInput) -> dict[str, object]:
    await _send(visit, body.process, body.input)
    return {}


@router.post("/StreamInput")
@streams_body
async def stream_input(visit: Visitor, request: Request) -> Response:
    selector = None
    async for payload in connect.payloads(request.stream()):
        step = connect.parse(InputStep, payload)
        selector = step.start.process if step.start else selector
        if step.data:
            if selector is None:
                raise InvalidArgument("Name the process before sending it input.")
            await _send(visit, selector, step.data.input)
    return connect.sole_reply({})


@router.post("/CloseStdin")
async def close_stdin(visit: Visitor, body: Selection) -> dict[str, object]:
    call = pb.SendInputRequest(**visit.target, process=body.process.message(), close=True)
    await (await visit.host()).guest.SendInput(call, timeout=INPUT_SECONDS)
    return {}


@router.post("/SendSignal")
async def send_signal(visit: Visitor, body: SendSignal) -> dict[str, object]:
    call = pb.SendSignalRequest(**visit.target, process=body.process.message(), signal=_SIGNALS[body.signal])
    await (await visit.host()).guest.SendSignal(call)
    return {}


@router.post("/Update")
async def resize(visit: Visitor, body: Update) -> dict[str, object]:
    call = pb.ResizeTerminalRequest(**visit.target, process=body.process.message(), size=body.pty.message())
    await (await visit.host()).guest.ResizeTerminal(call)
    return {}


async def _send(visit: Visit, selector: Selector, given: Input) -> None:
    host, data = await visit.host(), given.stdin or given.pty
    for at in range(0, len(data) or 1, CHUNK_BYTES):
        call = pb.SendInputRequest(
            **visit.target, process=selector.message(), data=data[at : at + CHUNK_BYTES]
        )
        await host.guest.SendInput(call, timeout=INPUT_SECONDS)


def _described(process: pb.Process) -> dict[str, object]:
    command = process.command
    program, *arguments = command.argv or ["/bin/bash", "-c", command.shell]
    config = {"cmd": program, "args": arguments, "envs": dict(command.env), "cwd": command.cwd or None}
    return {"pid": process.pid, "tag": command.tag or None, "config": config}


def _respond(
    visit: Visit, call: "UnaryStreamCall[Any, pb.ExecResponse] | UnaryStreamCall[Any, pb.AttachResponse]"
) -> Stream:
    async def events() -> connect.Replies:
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

    return connect.respond(events(), {"event": {"keepalive": {}}}, visit.gateway.settings.keepalive_seconds)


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
