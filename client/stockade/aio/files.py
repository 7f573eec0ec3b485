"""A sandbox's files. A relative path starts at the user's home."""

import builtins
import os
import secrets
import tempfile
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO

from stockade.aio.transport import AsyncTransport
from stockade.archives import Copied, pack, unpack
from stockade.errors import NotFound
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
        """Copy a file or a folder in, as `path`, with its links, modes and times. Returns the bytes."""
        if os.path.isdir(local):
            return (await self.upload_folder(local, path, user=user)).bytes
        with open(local, "rb") as source:
            status = os.fstat(source.fileno())
            kept = {"mode": f"{status.st_mode & 0o777:04o}", "mtime_ns": status.st_mtime_ns}
            params = {"path": path, "user": user, **kept}
            reply = await self._transport.json("PUT", self._path, params=params, content=_chunks(source))
        return int(reply["bytes"])

    async def upload_folder(
        self, local: str | os.PathLike[str], path: str, *, user: str | None = None
    ) -> Copied:
        params, content = {"path": path, "user": user}, _packed(os.fspath(local))
        reply = await self._transport.json("PUT", f"{self._path}/archive", params=params, content=content)
        return Copied(reply["files"], reply["bytes"])

    async def download_folder(
        self, path: str, local: str | os.PathLike[str], *, user: str | None = None
    ) -> Copied:
        params, target = {"path": path, "user": user}, Path(local).absolute()
        # On the target's own disk, since the usual place for temporary files may be memory.
        with tempfile.TemporaryFile(dir=next(filter(Path.is_dir, [target, *target.parents]))) as archive:
            async with self._transport.stream("GET", f"{self._path}/archive", params=params) as response:
                async for chunk in response.aiter_bytes():
                    archive.write(chunk)
            archive.seek(0)
            return unpack(archive, str(target))

    async def download(self, path: str, local: str | os.PathLike[str], *, user: str | None = None) -> int:
        """Copy a file or a folder out, as `upload` copies in. `local` changes only once all has arrived."""
        entry = await self.stat(path, user=user)
        if await self.is_folder(entry):
            return (await self.download_folder(path, local, user=user)).bytes
        partial = Path(local).with_name(f".stockade-{secrets.token_hex(6)}.part")
        try:
            async with self.stream(path, user=user) as chunks:
                with partial.open("xb") as target:
                    async for chunk in chunks:
                        target.write(chunk)
            partial.chmod(int(entry.mode, 8) & 0o777)
            os.utime(partial, ns=(entry.mtime_ns, entry.mtime_ns))
            return partial.replace(local).stat().st_size
        finally:
            partial.unlink(missing_ok=True)

    async def is_folder(self, entry: Entry) -> bool:
        """Whether it is a directory or a link to one."""
        with suppress(NotFound):
            return (await self.stat(entry.symlink_target) if entry.symlink_target else entry).is_dir
        return False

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


async def _packed(folder: str) -> AsyncIterator[bytes]:
    for chunk in pack(folder):
        yield chunk


async def _changes(frames: AsyncIterator[Frame]) -> AsyncIterator[FileChange]:
    async for name, data in frames:
        if name == "change":
            yield FileChange.model_validate(data)
