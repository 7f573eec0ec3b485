"""GuestService's calls on files and watches."""

from collections.abc import AsyncIterator

from stockade_guest.agent.wire import Json
from stockade_hostd.guest import replies
from stockade_hostd.guest.access import Use
from stockade_hostd.guest.records import transfer_record
from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_services import errors
from stockade_services.serving import Context

MAX_PATH_BYTES = 4095
MAX_METADATA_BYTES = 3 << 10
_MAX_LISTED = 100_000
_MAX_POLLED_BYTES = 12 << 20
_SLOW_SECONDS = 600.0


class FileCalls:
    _use: Use

    async def ReadFile(
        self, request: pb.ReadFileRequest, context: Context
    ) -> AsyncIterator[pb.ReadFileResponse]:
        async with (
            self._use(request.caller, request.sandbox_id) as access,
            transfer_record(access, request.caller, "sandbox.file_read", "sandbox.read_file") as tally,
        ):
            opening = {**_at(request.path, request.user), "offset": request.offset, "length": request.length}
            with await access.guest.channel.open("read", opening) as stream:
                yield pb.ReadFileResponse(entry=_entry(await stream.message()))
                while (data := await stream.gathered()) is not None:
                    tally.bytes += len(data)
                    yield pb.ReadFileResponse(data=data)

    async def WriteFile(
        self, request_iterator: AsyncIterator[pb.WriteFileRequest], context: Context
    ) -> pb.WriteFileResponse:
        parts = aiter(request_iterator)
        first = await anext(parts, None)
        if first is None or not first.HasField("header"):
            raise errors.InvalidArgument("An upload starts with its header.")
        header = first.header
        async with (
            self._use(header.caller, header.sandbox_id) as access,
            transfer_record(access, header.caller, "sandbox.file_written", "sandbox.write_file") as tally,
        ):
            with await access.guest.channel.open("write", _upload(header)) as stream:
                async for part in parts:
                    if part.commit:
                        stream.end()
                        return pb.WriteFileResponse(entry=_entry(await stream.outcome()))
                    data = part.data
                    await stream.send(data)
                    tally.bytes += len(data)
                raise errors.InvalidArgument(
                    "The upload broke off, so nothing changed.", code="upload_incomplete"
                )

    async def StatFile(self, request: pb.StatFileRequest, context: Context) -> pb.StatFileResponse:
        async with self._use(request.caller, request.sandbox_id) as access:
            found = await access.guest.channel.call("stat", _at(request.path, request.user))
        return pb.StatFileResponse(entry=_entry(found))

    async def ListDirectory(
        self, request: pb.ListDirectoryRequest, context: Context
    ) -> AsyncIterator[pb.ListDirectoryResponse]:
        async with self._use(request.caller, request.sandbox_id) as access:
            opening = {**_at(request.path, request.user), "depth": request.depth}
            count = 0
            with await access.guest.channel.open("list", opening) as stream:
                while isinstance(part := await stream.receive(), dict):
                    batch = replies.build(pb.ListDirectoryResponse, part)
                    count += len(batch.entries) or 1
                    if count > _MAX_LISTED + 1:
                        raise replies.malformed("too long a listing")
                    for entry in batch.entries:
                        replies.clamp(entry.modified_at)
                    yield batch

    async def MakeDirectory(
        self, request: pb.MakeDirectoryRequest, context: Context
    ) -> pb.MakeDirectoryResponse:
        async with self._use(request.caller, request.sandbox_id) as access:
            made = await access.guest.channel.call("mkdir", _at(request.path, request.user))
        response = replies.build(pb.MakeDirectoryResponse, made)
        replies.clamp(response.entry.modified_at)
        return response

    async def MoveFile(self, request: pb.MoveFileRequest, context: Context) -> pb.MoveFileResponse:
        async with self._use(request.caller, request.sandbox_id) as access:
            move = {"source": _path(request.source), "destination": _path(request.destination)}
            moved = await access.guest.channel.call("move", {**move, "user": request.user}, _SLOW_SECONDS)
        return pb.MoveFileResponse(entry=_entry(moved))

    async def RemoveFile(self, request: pb.RemoveFileRequest, context: Context) -> pb.RemoveFileResponse:
        async with self._use(request.caller, request.sandbox_id) as access:
            removal = {**_at(request.path, request.user), "recursive": request.recursive}
            await access.guest.channel.call("remove", removal, _SLOW_SECONDS)
        return pb.RemoveFileResponse()

    async def WatchDirectory(
        self, request: pb.WatchDirectoryRequest, context: Context
    ) -> AsyncIterator[pb.WatchDirectoryResponse]:
        async with self._use(request.caller, request.sandbox_id) as access:
            with await access.guest.channel.open("watch", _watch(request.watch)) as stream:
                await stream.message()
                yield pb.WatchDirectoryResponse()
                while True:
                    yield _changes(await stream.message(None))

    async def CreateWatch(self, request: pb.CreateWatchRequest, context: Context) -> pb.CreateWatchResponse:
        async with self._use(request.caller, request.sandbox_id) as access:
            made = await access.guest.channel.call("watch.create", _watch(request.watch))
        return replies.build(pb.CreateWatchResponse, made)

    async def PollWatch(self, request: pb.PollWatchRequest, context: Context) -> pb.PollWatchResponse:
        polled, size = pb.PollWatchResponse(), 0
        async with self._use(request.caller, request.sandbox_id) as access:
            with await access.guest.channel.open("watch.poll", {"watch_id": request.watch_id}) as stream:
                while isinstance(part := await stream.receive(), dict):
                    batch = _changes(part)
                    size += batch.ByteSize() + 1024
                    if size > _MAX_POLLED_BYTES:
                        raise errors.TooLarge("The changes come to over 12 MiB. Poll more often.")
                    polled.changes.extend(batch.changes)
        return polled

    async def RemoveWatch(self, request: pb.RemoveWatchRequest, context: Context) -> pb.RemoveWatchResponse:
        async with self._use(request.caller, request.sandbox_id) as access:
            await access.guest.channel.call("watch.remove", {"watch_id": request.watch_id})
        return pb.RemoveWatchResponse()


def _path(path: str) -> str:
    if "\0" in path or len(path.encode()) > MAX_PATH_BYTES:
        raise errors.InvalidArgument(f"A path has at most {MAX_PATH_BYTES} bytes, and no NUL.")
    return path


def _at(path: str, user: str) -> Json:
    return {"path": _path(path), "user": user}


def _upload(header: pb.WriteFileHeader) -> Json:
    if (
        sum(len(key.encode()) + len(value.encode()) + 32 for key, value in header.metadata.items())
        > MAX_METADATA_BYTES
    ):
        raise errors.InvalidArgument(
            "A file's metadata is at most 3 KiB, counting 32 bytes more for each key."
        )
    if header.mode > 0o7777:
        raise errors.InvalidArgument("A file's mode is at most 7777 in octal.")
    given = {name: getattr(header, name) for name in ("mode", "modified_ns") if header.HasField(name)}
    return {**_at(header.path, header.user), "metadata": dict(header.metadata), **given}


def _watch(watch: pb.Watch) -> Json:
    return {
        **_at(watch.path, watch.user),
        "recursive": watch.recursive,
        "include_entries": watch.include_entries,
    }


def _entry(fields: Json) -> pb.FileEntry:
    entry = replies.build(pb.FileEntry, fields)
    replies.clamp(entry.modified_at)
    return entry


def _changes(fields: Json) -> pb.WatchDirectoryResponse:
    batch = replies.build(pb.WatchDirectoryResponse, fields)
    for change in batch.changes:
        if change.HasField("entry"):
            replies.clamp(change.entry.modified_at)
    return batch
