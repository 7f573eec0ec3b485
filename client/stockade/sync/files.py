# Generated from ../aio/files.py by `make generate`. Do not edit.
"""A sandbox's files. A relative path starts at the user's home."""

import builtins
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from stockade.models import Entry, FileChange
from stockade.sse import Frame
from stockade.sync.transport import Transport

CHUNK_BYTES = 256 << 10


class Files:
    def __init__(self, transport: Transport, sandbox_path: str) -> None:
        self._transport = transport
        self._path = f"{sandbox_path}/fs"

    def write(
        self,
        path: str,
        data: str | bytes | IO[bytes] | Iterable[bytes],
        *,
        mode: int | None = None,
        user: str | None = None,
    ) -> int:
        """Replace the file whole or not at all, making its parents. Returns the bytes written."""
        content: bytes | Iterable[bytes]
        if isinstance(data, str):
            content = data.encode()
        elif isinstance(data, bytes | bytearray | memoryview):
            content = bytes(data)
        else:
            content = _chunks(data) if hasattr(data, "read") else data  # type: ignore[arg-type,unused-ignore]
        params = {"path": path, "user": user, "mode": None if mode is None else f"{mode:04o}"}
        reply = self._transport.json("PUT", self._path, params=params, content=content)
        return int(reply["bytes"])

    def read(self, path: str, *, user: str | None = None) -> bytes:
        return (self._transport.request("GET", self._path, params={"path": path, "user": user})).content

    def read_text(self, path: str, *, user: str | None = None) -> str:
        return (self.read(path, user=user)).decode(errors="replace")

    @contextmanager
    def stream(self, path: str, *, user: str | None = None) -> Iterator[Iterator[bytes]]:
        with self._transport.stream("GET", self._path, params={"path": path, "user": user}) as response:
            yield response.iter_bytes()

    def upload(self, local: str | os.PathLike[str], path: str, *, user: str | None = None) -> int:
        """Copy a local file in, with its permission bits."""
        with open(local, "rb") as source:
            return self.write(path, source, mode=os.fstat(source.fileno()).st_mode & 0o777, user=user)

    def download(self, path: str, local: str | os.PathLike[str], *, user: str | None = None) -> int:
        """Copy a file out. `local` is replaced only once all of it has arrived."""
        partial = Path(local).with_name(f".stockade-{secrets.token_hex(6)}.part")
        try:
            with self.stream(path, user=user) as chunks, partial.open("xb") as target:
                for chunk in chunks:
                    target.write(chunk)
            return partial.replace(local).stat().st_size
        finally:
            partial.unlink(missing_ok=True)

    def list(self, path: str = ".", *, depth: int = 1, user: str | None = None) -> builtins.list[Entry]:
        params = {"path": path, "depth": depth, "user": user}
        reply = self._transport.json("GET", f"{self._path}/dir", params=params)
        return [Entry.model_validate(entry) for entry in reply["entries"]]

    def stat(self, path: str, *, user: str | None = None) -> Entry:
        params = {"path": path, "user": user}
        return Entry.model_validate(self._transport.json("GET", f"{self._path}/stat", params=params))

    def mkdir(self, path: str, *, user: str | None = None) -> Entry:
        params = {"path": path, "user": user}
        return Entry.model_validate(self._transport.json("POST", f"{self._path}/dir", params=params))

    def move(self, source: str, destination: str, *, user: str | None = None) -> Entry:
        body = {"source": source, "destination": destination}
        reply = self._transport.json("POST", f"{self._path}/move", params={"user": user}, json=body)
        return Entry.model_validate(reply)

    def remove(self, path: str, *, recursive: bool = False, user: str | None = None) -> None:
        params = {"path": path, "recursive": recursive, "user": user}
        self._transport.request("DELETE", self._path, params=params)

    @contextmanager
    def watch(
        self, path: str, *, recursive: bool = False, user: str | None = None
    ) -> Iterator[Iterator[FileChange]]:
        """Every change to a directory from the moment that the block is entered."""
        params = {"path": path, "recursive": recursive, "user": user}
        with self._transport.events("GET", f"{self._path}/watch", params=params) as frames:
            next(frames, None)
            yield _changes(frames)


def _chunks(source: IO[bytes]) -> Iterator[bytes]:
    while chunk := source.read(CHUNK_BYTES):
        yield chunk.encode() if isinstance(chunk, str) else chunk


def _changes(frames: Iterator[Frame]) -> Iterator[FileChange]:
    for name, data in frames:
        if name == "change":
            yield FileChange.model_validate(data)
