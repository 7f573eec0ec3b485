"""Streams a folder into or out of a sandbox, as one tar archive.

The work is a command on the agent's own Python, so it needs nothing of the image and suits every agent.
"""

import errno
import inspect
import posixpath
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing, suppress
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from stockade import archives
from stockade_gateway.core.events import Event
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.guests.commands import (
    BackgroundCommand,
    Command,
    Commands,
    Finished,
    collect,
    interrupted,
)
from stockade_gateway.guests.events import FolderRead, FolderWritten
from stockade_gateway.guests.files import Files
from stockade_guest.images.interpreter import MOUNT_POINT
from stockade_protos.host.v1 import guest_pb2
from stockade_services import errors
from stockade_services.tasks import to_completion

_MAX_REPLY_BYTES = 1 << 16
_ERRORS = {errno.ENOSPC: errors.DiskFull, errno.EEXIST: errors.Conflict, errno.EBUSY: errors.Conflict}
_SCRIPT = f"""{inspect.getsource(archives)}
import json, sys
try:
    if len(sys.argv) == 2:
        sys.stdout.buffer.writelines(pack(sys.argv[1]))
    else:
        copied = unpack(sys.stdin.buffer, sys.argv[1], (int(sys.argv[2]), int(sys.argv[3])))
        while sys.stdin.buffer.read(1 << 16):
            pass
        print(json.dumps({{"path": sys.argv[1], **vars(copied)}}))
except OSError as error:
    name = os.fsencode(error.filename or sys.argv[1]).decode(errors="replace")
    sys.exit(json.dumps({{"errno": error.errno or 0, "message": f"{{name}}: {{error.strerror}}"}}))
"""
_WHO = f'printf "%s\\0" "$({MOUNT_POINT}/busybox id -u)" "$({MOUNT_POINT}/busybox id -g)" "$HOME" "$PWD"'


class Unpacked(BaseModel):
    path: str
    files: int
    bytes: int


class _Failure(BaseModel):
    errno: int
    message: str


@dataclass
class Folders:
    _store: Store
    _commands: Commands
    _files: Files

    async def read(
        self, principal: Principal, sandbox_id: str, path: str, user: str
    ) -> AsyncGenerator[bytes, None]:
        entry = await self._files.stat(principal, sandbox_id, path, user)
        if entry.type != guest_pb2.FILE_TYPE_DIRECTORY:
            raise errors.InvalidArgument(f"{entry.path} is not a directory.")
        events = await self._commands.run(principal, sandbox_id, _as_root(entry.path))

        async def content() -> AsyncGenerator[bytes, None]:
            size, finished = 0, Finished()
            try:
                async with aclosing(events):
                    async for event in events:
                        if event.HasField("exited"):
                            finished.exit = event.exited
                            _check(finished)
                            return
                        if event.output.stream == guest_pb2.STREAM_STDOUT:
                            if event.output.offset > size + len(finished.stderr):
                                break  # Some of it was dropped.
                            size += len(event.output.data)
                            yield event.output.data
                        elif len(finished.stderr) < _MAX_REPLY_BYTES:
                            finished.stderr += event.output.data
                raise interrupted()
            finally:
                await to_completion(self._record(principal, FolderRead(sandbox_id, bytes=size)))

        return content()

    async def write(
        self, principal: Principal, sandbox_id: str, path: str, archive: AsyncIterable[bytes], user: str
    ) -> Unpacked:
        command = _as_root(*await self._destination(principal, sandbox_id, path, user))
        size = 0

        async def counted() -> AsyncGenerator[bytes, None]:
            nonlocal size
            async for piece in archive:
                size += len(piece)
                yield piece

        command.keep_stdin_open = True
        process = await self._commands.start(principal, sandbox_id, command)
        try:
            with suppress(errors.Conflict):  # It stopped reading, and its ending says why.
                await self._commands.send_input(principal, sandbox_id, process.id, counted(), close=True)
            events = await self._commands.attach(principal, sandbox_id, process.id)
            finished = await collect(events, _MAX_REPLY_BYTES)
        except BaseException:
            await to_completion(self._abandon(principal, sandbox_id, process.id))
            raise
        finally:
            await to_completion(self._record(principal, FolderWritten(sandbox_id, bytes=size)))
        _check(finished)
        try:
            return Unpacked.model_validate_json(finished.stdout)
        except ValidationError:
            raise interrupted() from None

    async def _destination(self, principal: Principal, sandbox_id: str, path: str, user: str) -> list[str]:
        """The absolute path, and the user's and the group's numbers."""
        command = Command(argv=[f"{MOUNT_POINT}/busybox", "sh", "-c", _WHO], user=user)
        finished = await collect(await self._commands.run(principal, sandbox_id, command), _MAX_REPLY_BYTES)
        _check(finished)
        uid, gid, home, directory = [*finished.stdout.decode(errors="replace").split("\0"), "", "", ""][:4]
        if path == "~" or path.startswith("~/"):
            path = home + path[1:]
        return [posixpath.normpath(posixpath.join(directory, path)), uid, gid]

    async def _abandon(self, principal: Principal, sandbox_id: str, process_id: str) -> None:
        """An interrupt lets it remove the file that it was writing."""
        with suppress(errors.StockadeError):
            await self._commands.send_signal(principal, sandbox_id, process_id, "SIGINT")

    async def _record(self, principal: Principal, event: Event) -> None:
        async with self._store.change(principal) as change:
            change.record(event)


def _as_root(*arguments: str) -> BackgroundCommand:
    return BackgroundCommand.parse(
        argv=[f"{MOUNT_POINT}/python", "-c", _SCRIPT, *arguments], user="root", cwd="/"
    )


def _check(finished: Finished) -> None:
    if finished.exit.exit_code:
        try:
            failure = _Failure.model_validate_json(finished.stderr)
        except ValidationError:
            said = finished.stderr[-300:].decode(errors="replace")
            raise errors.Conflict(f"The copy ended with status {finished.exit.exit_code}. {said}") from None
        raise _ERRORS.get(failure.errno, errors.InvalidArgument)(failure.message[:2000])
