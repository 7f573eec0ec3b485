"""Reads and writes a sandbox's files, in flat memory."""

from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from dataclasses import dataclass

from stockade_gateway.core.principal import Principal
from stockade_gateway.sandboxes.access import Access, outlasts_hibernation
from stockade_protos.host.v1 import guest_pb2
from stockade_services.errors import Unavailable

CHUNK_BYTES = 1 << 20
SLOW_SECONDS = 600.0
"""For moving or removing a large tree."""


@dataclass
class Files:
    _access: Access

    @outlasts_hibernation
    async def read(
        self,
        principal: Principal,
        sandbox_id: str,
        path: str,
        user: str = "",
        offset: int = 0,
        length: int = 0,
    ) -> tuple[guest_pb2.FileEntry, AsyncGenerator[bytes, None]]:
        _, host = await self._access.reach(principal, sandbox_id)
        call = host.guest.ReadFile(
            guest_pb2.ReadFileRequest(
                caller=principal.caller,
                sandbox_id=sandbox_id,
                path=path,
                user=user,
                offset=offset,
                length=length,
            )
        )
        replies = aiter(call)
        first = await anext(replies, None)
        if first is None:
            raise Unavailable("The sandbox broke off the read.", code="stream_interrupted")

        async def content() -> AsyncGenerator[bytes, None]:
            try:
                async for reply in replies:
                    yield reply.data
            finally:
                call.cancel()

        return first.entry, content()

    async def write(
        self,
        principal: Principal,
        sandbox_id: str,
        path: str,
        content: AsyncIterable[bytes],
        user: str = "",
        mode: int | None = None,
        metadata: Mapping[str, str] | None = None,
        modified_ns: int | None = None,
    ) -> guest_pb2.FileEntry:
        """The file is replaced only once all of `content` has arrived."""
        _, host = await self._access.reach(principal, sandbox_id)
        header = guest_pb2.WriteFileHeader(
            caller=principal.caller,
            sandbox_id=sandbox_id,
            path=path,
            user=user,
            mode=mode,
            metadata=metadata,
            modified_ns=modified_ns,
        )

        async def parts() -> AsyncGenerator[guest_pb2.WriteFileRequest, None]:
            yield guest_pb2.WriteFileRequest(header=header)
            async for piece in content:
                for start in range(0, len(piece), CHUNK_BYTES):
                    yield guest_pb2.WriteFileRequest(data=piece[start : start + CHUNK_BYTES])
            yield guest_pb2.WriteFileRequest(commit=True)

        return (await host.guest.WriteFile(parts())).entry

    @outlasts_hibernation
    async def stat(
        self, principal: Principal, sandbox_id: str, path: str, user: str = ""
    ) -> guest_pb2.FileEntry:
        _, host = await self._access.reach(principal, sandbox_id)
        call = guest_pb2.StatFileRequest(caller=principal.caller, sandbox_id=sandbox_id, path=path, user=user)
        return (await host.guest.StatFile(call)).entry

    @outlasts_hibernation
    async def list_directory(
        self, principal: Principal, sandbox_id: str, path: str, user: str = "", depth: int = 1
    ) -> list[guest_pb2.FileEntry]:
        _, host = await self._access.reach(principal, sandbox_id)
        call = guest_pb2.ListDirectoryRequest(
            caller=principal.caller, sandbox_id=sandbox_id, path=path, user=user, depth=depth
        )
        batches = host.guest.ListDirectory(call, timeout=SLOW_SECONDS)
        return [entry async for batch in batches for entry in batch.entries]

    @outlasts_hibernation
    async def make_directory(
        self, principal: Principal, sandbox_id: str, path: str, user: str = ""
    ) -> guest_pb2.FileEntry:
        _, host = await self._access.reach(principal, sandbox_id)
        call = guest_pb2.MakeDirectoryRequest(
            caller=principal.caller, sandbox_id=sandbox_id, path=path, user=user
        )
        return (await host.guest.MakeDirectory(call)).entry

    @outlasts_hibernation
    async def move(
        self, principal: Principal, sandbox_id: str, source: str, destination: str, user: str = ""
    ) -> guest_pb2.FileEntry:
        _, host = await self._access.reach(principal, sandbox_id)
        call = guest_pb2.MoveFileRequest(
            caller=principal.caller, sandbox_id=sandbox_id, source=source, destination=destination, user=user
        )
        return (await host.guest.MoveFile(call, timeout=SLOW_SECONDS)).entry

    @outlasts_hibernation
    async def remove(
        self, principal: Principal, sandbox_id: str, path: str, user: str = "", *, recursive: bool = False
    ) -> None:
        _, host = await self._access.reach(principal, sandbox_id)
        call = guest_pb2.RemoveFileRequest(
            caller=principal.caller, sandbox_id=sandbox_id, path=path, user=user, recursive=recursive
        )
        await host.guest.RemoveFile(call, timeout=SLOW_SECONDS)

    @outlasts_hibernation
    async def watch(
        self, principal: Principal, sandbox_id: str, path: str, user: str = "", *, recursive: bool = False
    ) -> AsyncGenerator[guest_pb2.FileChange, None]:
        """Returns once the watch is in place."""
        _, host = await self._access.reach(principal, sandbox_id)
        watch = guest_pb2.Watch(path=path, user=user, recursive=recursive)
        call = host.guest.WatchDirectory(
            guest_pb2.WatchDirectoryRequest(caller=principal.caller, sandbox_id=sandbox_id, watch=watch)
        )
        batches = aiter(call)
        await anext(batches, None)

        async def changes() -> AsyncGenerator[guest_pb2.FileChange, None]:
            try:
                async for batch in batches:
                    for change in batch.changes:
                        yield change
            finally:
                call.cancel()

        return changes()
