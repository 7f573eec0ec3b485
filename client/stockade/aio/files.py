"""A sandbox's files. A relative path starts at the user's home."""

import builtins
import os
import secrets
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO

from stockade.aio.transport import AsyncTransport
from stockade.models import Entry, FileChange
from stockade.sse import Frame

CHUNK_BYTES = 256 << 10


class AsyncFiles:
    def __init__(self, transport: AsyncTransport, sandbox_path: str) -> None:
        self._transport = transport
        self._path = f"{sandbox_path}/fs"

    async def write(
        self,
        path: str,
        data: str | bytes | IO[bytes] | AsyncIterable[bytes],
        *,
        mode: int | None = None,
        user: str | None = None,
    ) -> int:
        """Replace the file whole or not at all, making its parents. Returns the bytes written."""
        content: bytes | AsyncIterable[bytes]
        if isinstance(data, str):
            content = data.encode()
        elif isinstance(data, bytes | bytearray | memoryview):
            content = bytes(data)
        else:
            content = _chunks(data) if hasattr(data, "read") else data  # type: ignore[arg-type,unused-ignore]
        params = {"path": path, "user": user, "mode": None if mode is None else f"{mode:04o}"}
        reply = await self._transport.json("PUT", self._path, params=params, content=content)
        return int(reply["bytes"])

    async def read(self, path: str, *, user: str | None = None) -> bytes:
        return (await self._transport.request("GET", self._path, params={"path": path, "user": user})).content

    async def read_text(self, path: str, *, user: str | None = None) -> str:
        return (await self.read(path, user=user)).decode(errors="replace")

    @asynccontextmanager
    async def stream(self, path: str, *, user: str | None = None) -> AsyncIterator[AsyncIterator[bytes]]:
        async with self._transport.stream("GET", self._path, params={"path": path, "user": user}) as response:
            yield response.aiter_bytes()

    async def upload(self, local: str | os.PathLike[str], path: str, *, user: str | None = None) -> int:
        """Copy a local file in, with its permission bits."""
        with open(local, "rb") as source:
            return await self.write(path, source, mode=os.fstat(source.fileno()).st_mode & 0o777, user=user)

    async def download(self, path: str, local: str | os.PathLike[str], *, user: str | None = None) -> int:
        """Copy a file out. `local` is replaced only once all of it has arrived."""
        partial = Path(local).with_name(f".stockade-{secrets.token_hex(6)}.part")
        try:
            async with self.stream(path, user=user) as chunks:
                with partial.open("xb") as target:
                    async for chunk in chunks:
                        target.write(chunk)
            return partial.replace(local).stat().st_size
        finally:
            partial.unlink(missing_ok=True)

    async def list(self, path: str = ".", *, depth: int = 1, user: str | None = None) -> builtins.list[Entry]:
        params = {"path": path, "depth": depth, "user": user}
        reply = await self._transport.json("GET", f"{self._path}/dir", params=params)
        return [Entry.model_validate(entry) for entry in reply["entries"]]

    async def stat(self, path: str, *, user: str | None = None) -> Entry:
        params = {"path": path, "user": user}
        return Entry.model_validate(await self._transport.json("GET", f"{self._path}/stat", params=params))

    async def mkdir(self, path: str, *, user: str | None = None) -> Entry:
        params = {"path": path, "user": user}
        return Entry.model_validate(await self._transport.json("POST", f"{self._path}/dir", params=params))

    async def move(self, source: str, destination: str, *, user: str | None = None) -> Entry:
        body = {"source": source, "destination": destination}
        reply = await self._transport.json("POST", f"{self._path}/move", params={"user": user}, json=body)
        return Entry.model_validate(reply)

    async def remove(self, path: str, *, recursive: bool = False, user: str | None = None) -> None:
        params = {"path": path, "recursive": recursive, "user": user}
        await self._transport.request("DELETE", self._path, params=params)

    @asynccontextmanager
    async def watch(
        self, path: str, *, recursive: bool = False, user: str | None = None
    ) -> AsyncIterator[AsyncIterator[FileChange]]:
        """Every change to a directory from the moment that the block is entered."""
        params = {"path": path, "recursive": recursive, "user": user}
        async with self._transport.events("GET", f"{self._path}/watch", params=params) as frames:
            await anext(frames, None)
            yield _changes(frames)


async def _chunks(source: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := source.read(CHUNK_BYTES):
        yield chunk.encode() if isinstance(chunk, str) else chunk


async def _changes(frames: AsyncIterator[Frame]) -> AsyncIterator[FileChange]:
    async for name, data in frames:
        if name == "change":
            yield FileChange.model_validate(data)
