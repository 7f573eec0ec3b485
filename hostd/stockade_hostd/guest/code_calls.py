"""GuestService's calls on code contexts."""

import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from stockade_guest.agent import wire
from stockade_hostd.guest import replies
from stockade_hostd.guest.access import Use
from stockade_hostd.guest.channel import Channel
from stockade_hostd.guest.processes import check_conditions, parse_output, patience
from stockade_hostd.guest.records import ExecRecord
from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_services import errors
from stockade_services.serving import Context

MAX_REPORT_BYTES = 8 << 20


class CodeCalls:
    _use: Use

    async def RunCode(
        self, request: pb.RunCodeRequest, context: Context
    ) -> AsyncIterator[pb.RunCodeResponse]:
        async with self._use(request.caller, request.sandbox_id) as access:
            check_conditions(request.env, request.timeout_ms)
            record = ExecRecord(access, request.caller, "code")
            try:
                await record.open()
                async with aclosing(run_code(access.guest.channel, request)) as events:
                    async for event in events:
                        if event.HasField("finished"):
                            await record.exited(event.finished)
                        yield event
            except errors.StockadeError as error:
                record.failed(error.code)
                raise
            finally:
                record.failed("cancelled")

    async def CreateContext(
        self, request: pb.CreateContextRequest, context: Context
    ) -> pb.CreateContextResponse:
        async with self._use(request.caller, request.sandbox_id) as access:
            wanted = {"language": request.language, "cwd": request.cwd}
            return replies.build(
                pb.CreateContextResponse, await access.guest.channel.call("context.create", wanted)
            )

    async def ListContexts(
        self, request: pb.ListContextsRequest, context: Context
    ) -> pb.ListContextsResponse:
        async with self._use(request.caller, request.sandbox_id) as access:
            return replies.build(pb.ListContextsResponse, await access.guest.channel.call("context.list", {}))

    async def RestartContext(
        self, request: pb.RestartContextRequest, context: Context
    ) -> pb.RestartContextResponse:
        async with self._use(request.caller, request.sandbox_id) as access:
            await access.guest.channel.call("context.restart", {"context_id": request.context_id})
        return pb.RestartContextResponse()

    async def RemoveContext(
        self, request: pb.RemoveContextRequest, context: Context
    ) -> pb.RemoveContextResponse:
        async with self._use(request.caller, request.sandbox_id) as access:
            await access.guest.channel.call("context.remove", {"context_id": request.context_id})
        return pb.RemoveContextResponse()


async def run_code(channel: Channel, request: pb.RunCodeRequest) -> AsyncGenerator[pb.RunCodeResponse, None]:
    opening = {
        "context_id": request.context_id,
        "language": request.language,
        "code": request.code,
        "env": dict(request.env),
        "timeout_ms": request.timeout_ms,
    }
    deadline = time.monotonic() + request.timeout_ms / 1000 if request.timeout_ms else None
    reports = _Reports()
    with await channel.open("context.run", opening) as stream:
        yield pb.RunCodeResponse(started=replies.build(pb.CodeStarted, await stream.message()))
        while (data := await stream.data(patience(deadline))) is not None:
            if data[:1] == bytes([wire.REPORTS]):
                for event in reports.feed(data[wire.OUTPUT.size :]):
                    yield event
            else:
                yield pb.RunCodeResponse(output=parse_output(data))
    finished = replies.build(pb.CodeFinished, stream.result)
    if not (finished.timed_out or finished.state_lost):
        finished.exit_code = reports.exit_code
    if error := _closing_error(finished, request.timeout_ms) or reports.error:
        yield pb.RunCodeResponse(
            error=pb.CodeError(name=error.name, value=error.value, traceback=reports.traceback)
        )
    yield pb.RunCodeResponse(finished=finished)


class _Reports:
    """Reads an interpreter's lines. An error is held back, as how the run ends may explain it better."""

    def __init__(self) -> None:
        self.error: pb.CodeError | None = None
        self.exit_code = 0
        self._partial = bytearray()

    @property
    def traceback(self) -> str:
        return self.error.traceback if self.error else ""

    def feed(self, data: bytes) -> list[pb.RunCodeResponse]:
        self._partial += data
        lines: list[bytearray] = []
        if b"\n" in data:
            *lines, self._partial = self._partial.split(b"\n")
        if len(self._partial) > MAX_REPORT_BYTES:
            raise errors.TooLarge("A result is over 8 MiB. Write it to a file instead.")
        events = []
        for line in lines:
            match replies.parse(bytes(line)):
                case {"result": dict(result)}:
                    events.append(pb.RunCodeResponse(result=replies.build(pb.CodeResult, result)))
                case {"error": dict(error)}:
                    self.error, self.exit_code = replies.build(pb.CodeError, error), 1
                case {"exit_code": int(code)} if code:
                    self.error, self.exit_code = (
                        pb.CodeError(name="ExitStatus", value=str(code & 0xFF)),
                        code & 0xFF,
                    )
        return events


def _closing_error(finished: pb.CodeFinished, timeout_ms: int) -> pb.CodeError | None:
    state = "The context's state is lost." if finished.state_lost else "The context's state is kept."
    if finished.timed_out:
        value = f"The code was interrupted at its timeout of {timeout_ms / 1000:g} s. {state}"
        return pb.CodeError(name="TimeoutError", value=value)
    if finished.out_of_memory:
        return pb.CodeError(name="MemoryError", value=f"The sandbox ran out of memory. {state}")
    if finished.state_lost:
        return pb.CodeError(
            name="InterpreterExit", value=f"The interpreter exited with {finished.exit_code}. {state}"
        )
    return None
