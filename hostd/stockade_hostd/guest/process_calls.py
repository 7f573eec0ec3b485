"""GuestService's calls on processes."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from stockade_hostd.guest.access import Use
from stockade_hostd.guest.channel import Stopped
from stockade_hostd.guest.processes import check_exec, selected
from stockade_hostd.guest.records import ExecRecord
from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_services import errors
from stockade_services.serving import Context

_LAST_SIGNAL = 64


class ProcessCalls:
    _use: Use

    async def Exec(self, request: pb.ExecRequest, context: Context) -> AsyncIterator[pb.ExecResponse]:
        async with self._use(request.caller, request.sandbox_id) as access:
            check_exec(request)
            record = ExecRecord(access, request.caller, _kind(request))
            started = False
            try:
                await record.open()
                async with aclosing(access.guest.processes.start(record.id, request)) as events:
                    async for event in events:
                        started = True
                        if event.HasField("exited"):
                            await record.exited(event.exited)
                        yield pb.ExecResponse(event=event)
            except errors.StockadeError as error:
                if isinstance(error, Stopped) or not (started or isinstance(error, errors.TimedOut)):
                    record.failed(error.code)
                raise
            finally:
                record.leave()

    async def Attach(self, request: pb.AttachRequest, context: Context) -> AsyncIterator[pb.AttachResponse]:
        async with self._use(request.caller, request.sandbox_id) as access:
            following = access.guest.processes.attach(
                selected(request.process), request.offset, only_new_output=request.only_new_output
            )
            async with aclosing(following) as events:
                async for event in events:
                    yield pb.AttachResponse(event=event)

    async def ListProcesses(
        self, request: pb.ListProcessesRequest, context: Context
    ) -> pb.ListProcessesResponse:
        async with self._use(request.caller, request.sandbox_id) as access:
            return await access.guest.processes.list(include_exited=request.include_exited)

    async def SendInput(self, request: pb.SendInputRequest, context: Context) -> pb.SendInputResponse:
        async with self._use(request.caller, request.sandbox_id) as access:
            await access.guest.processes.send_input(
                selected(request.process), request.data, close=request.close
            )
        return pb.SendInputResponse()

    async def SendSignal(self, request: pb.SendSignalRequest, context: Context) -> pb.SendSignalResponse:
        async with self._use(request.caller, request.sandbox_id) as access:
            if not 1 <= request.signal <= _LAST_SIGNAL:
                raise errors.InvalidArgument(f"A signal's number is from 1 to {_LAST_SIGNAL}.")
            await access.guest.channel.call("signal", {**selected(request.process), "signal": request.signal})
        return pb.SendSignalResponse()

    async def ResizeTerminal(
        self, request: pb.ResizeTerminalRequest, context: Context
    ) -> pb.ResizeTerminalResponse:
        size = {"columns": request.size.columns, "rows": request.size.rows}
        async with self._use(request.caller, request.sandbox_id) as access:
            await access.guest.channel.call("resize", {**selected(request.process), "size": size})
        return pb.ResizeTerminalResponse()


def _kind(request: pb.ExecRequest) -> str:
    if request.command.HasField("terminal"):
        return "terminal"
    return "background" if request.background else "command"
