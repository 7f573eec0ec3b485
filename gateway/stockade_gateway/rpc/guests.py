"""CommandService and FileService."""

import base64
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.guests.commands import BackgroundCommand, Commands, Terminal, collect
from stockade_gateway.guests.files import Files
from stockade_gateway.rpc.authentication import Callers
from stockade_protos.gateway.v1 import guest_pb2 as pb
from stockade_protos.gateway.v1.guest_pb2_grpc import CommandServiceServicer, FileServiceServicer
from stockade_protos.host.v1.guest_pb2 import TerminalSize
from stockade_services.errors import InvalidArgument
from stockade_services.serving import Context

RUN_BYTES = 4 << 20
ENTRIES_PER_BATCH = 500


def _terminal(size: TerminalSize) -> Terminal:
    return Terminal.parse(cols=size.columns, rows=size.rows)


def _command(invocation: pb.Invocation) -> BackgroundCommand:
    command = invocation.command
    return BackgroundCommand.parse(
        cmd=command.shell or None,
        argv=list(command.argv) or None,
        env=dict(command.env),
        cwd=command.cwd or None,
        user=command.user,
        tag=command.tag,
        pty=_terminal(command.terminal) if command.HasField("terminal") else None,
        stdin_base64=base64.b64encode(invocation.stdin).decode(),
        keep_stdin_open=invocation.keep_stdin_open,
        timeout_seconds=invocation.timeout_ms / 1000,
    )


@dataclass
class CommandServicer(CommandServiceServicer):
    _callers: Callers
    _commands: Commands

    async def _user(self, context: Context) -> Principal:
        return await self._callers.require(context, Scope.SANDBOXES)

    async def Exec(self, request: pb.ExecRequest, context: Context) -> AsyncIterator[pb.ExecResponse]:
        events = await self._commands.run(
            await self._user(context), request.sandbox_id, _command(request.invocation)
        )
        async with aclosing(events):
            async for event in events:
                yield pb.ExecResponse(event=event)

    async def Run(self, request: pb.RunRequest, context: Context) -> pb.RunResponse:
        events = await self._commands.run(
            await self._user(context), request.sandbox_id, _command(request.invocation)
        )
        finished = await collect(events, RUN_BYTES)
        return pb.RunResponse(
            process_id=finished.process_id,
            stdout=bytes(finished.stdout),
            stderr=bytes(finished.stderr),
            truncated=finished.truncated,
            exit=finished.exit,
        )

    async def StartProcess(
        self, request: pb.StartProcessRequest, context: Context
    ) -> pb.StartProcessResponse:
        process = await self._commands.start(
            await self._user(context), request.sandbox_id, _command(request.invocation)
        )
        return pb.StartProcessResponse(process=process)

    async def Attach(self, request: pb.AttachRequest, context: Context) -> AsyncIterator[pb.AttachResponse]:
        events = await self._commands.attach(
            await self._user(context), request.sandbox_id, request.process_id, request.offset
        )
        async with aclosing(events):
            async for event in events:
                yield pb.AttachResponse(event=event)

    async def ListProcesses(
        self, request: pb.ListProcessesRequest, context: Context
    ) -> pb.ListProcessesResponse:
        found = await self._commands.find(
            await self._user(context), request.sandbox_id, exited=request.include_exited
        )
        return pb.ListProcessesResponse(processes=found)

    async def SendInput(self, request: pb.SendInputRequest, context: Context) -> pb.SendInputResponse:
        async def data() -> AsyncIterator[bytes]:
            yield request.data

        await self._commands.send_input(
            await self._user(context), request.sandbox_id, request.process_id, data(), close=request.close
        )
        return pb.SendInputResponse()

    async def SendSignal(self, request: pb.SendSignalRequest, context: Context) -> pb.SendSignalResponse:
        await self._commands.send_signal(
            await self._user(context), request.sandbox_id, request.process_id, request.signal
        )
        return pb.SendSignalResponse()

    async def ResizeTerminal(
        self, request: pb.ResizeTerminalRequest, context: Context
    ) -> pb.ResizeTerminalResponse:
        await self._commands.resize(
            await self._user(context), request.sandbox_id, request.process_id, _terminal(request.size)
        )
        return pb.ResizeTerminalResponse()


@dataclass
class FileServicer(FileServiceServicer):
    _callers: Callers
    _files: Files

    async def _user(self, context: Context) -> Principal:
        return await self._callers.require(context, Scope.SANDBOXES)

    async def ReadFile(
        self, request: pb.ReadFileRequest, context: Context
    ) -> AsyncIterator[pb.ReadFileResponse]:
        _, content = await self._files.read(
            await self._user(context),
            request.sandbox_id,
            request.path,
            request.user,
            request.offset,
            request.length,
        )
        async with aclosing(content):
            async for data in content:
                yield pb.ReadFileResponse(data=data)

    async def WriteFile(
        self, request_iterator: AsyncIterator[pb.WriteFileRequest], context: Context
    ) -> pb.WriteFileResponse:
        principal = await self._user(context)
        parts = aiter(request_iterator)
        first = await anext(parts, pb.WriteFileRequest())

        async def content() -> AsyncIterator[bytes]:
            part: pb.WriteFileRequest | None = first
            while part is not None:
                yield part.data
                if part.last:
                    return
                part = await anext(parts, None)
            raise InvalidArgument("The stream ended before a message with `last`.", code="incomplete_body")

        mode = first.mode if first.HasField("mode") else None
        entry = await self._files.write(principal, first.sandbox_id, first.path, content(), first.user, mode)
        return pb.WriteFileResponse(entry=entry)

    async def StatFile(self, request: pb.StatFileRequest, context: Context) -> pb.StatFileResponse:
        entry = await self._files.stat(
            await self._user(context), request.sandbox_id, request.path, request.user
        )
        return pb.StatFileResponse(entry=entry)

    async def ListDirectory(
        self, request: pb.ListDirectoryRequest, context: Context
    ) -> AsyncIterator[pb.ListDirectoryResponse]:
        entries = await self._files.list_directory(
            await self._user(context), request.sandbox_id, request.path, request.user, request.depth
        )
        for start in range(0, len(entries), ENTRIES_PER_BATCH):
            yield pb.ListDirectoryResponse(entries=entries[start : start + ENTRIES_PER_BATCH])

    async def MakeDirectory(
        self, request: pb.MakeDirectoryRequest, context: Context
    ) -> pb.MakeDirectoryResponse:
        entry = await self._files.make_directory(
            await self._user(context), request.sandbox_id, request.path, request.user
        )
        return pb.MakeDirectoryResponse(entry=entry)

    async def MoveFile(self, request: pb.MoveFileRequest, context: Context) -> pb.MoveFileResponse:
        entry = await self._files.move(
            await self._user(context), request.sandbox_id, request.source, request.destination, request.user
        )
        return pb.MoveFileResponse(entry=entry)

    async def RemoveFile(self, request: pb.RemoveFileRequest, context: Context) -> pb.RemoveFileResponse:
        await self._files.remove(
            await self._user(context),
            request.sandbox_id,
            request.path,
            request.user,
            recursive=request.recursive,
        )
        return pb.RemoveFileResponse()

    async def WatchDirectory(
        self, request: pb.WatchDirectoryRequest, context: Context
    ) -> AsyncIterator[pb.WatchDirectoryResponse]:
        changes = await self._files.watch(
            await self._user(context),
            request.sandbox_id,
            request.path,
            request.user,
            recursive=request.recursive,
        )
        async with aclosing(changes):
            yield pb.WatchDirectoryResponse()
            async for change in changes:
                yield pb.WatchDirectoryResponse(change=change)
