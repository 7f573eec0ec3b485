"""Opens tar archives that nobody vouches for, within limits. Their content stays in the archive."""

import bz2
import gzip
import hashlib
import io
import lzma
import tarfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import zstandard

from stockade_gateway.templates.building.failure import BuildFailed

MAX_ENTRIES = 1_000_000
MAX_PATH_BYTES = 4095
_MAX_HEADER_BYTES = 1 << 17
_MAX_INDEX_BYTES = 1 << 30
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: zstandard.ZstdDecompressor().stream_reader(
        file, read_across_frames=True
    ),
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
_DAMAGED = (EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError, gzip.BadGzipFile)


@dataclass(frozen=True)
class Layer:
    archive: tarfile.TarFile
    path: Path
    digest: str
    """Of the uncompressed archive."""
    has_whiteouts: bool


def decompressed(file: IO[bytes]) -> IO[bytes]:
    start = file.read(10)
    file.seek(0)
    opener = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
    return opener(file) if opener else file


def is_tar(file: IO[bytes]) -> bool:
    try:
        return decompressed(file).read(262)[257:] == b"ustar"
    except (*_DAMAGED, OSError):
        return False


class _HeaderBounded(io.FileIO):
    """tarfile reads an extended header whole, whatever size it claims."""

    indexing = True
    indexed = 0

    def read(self, size: int | None = -1, /) -> bytes:
        if self.indexing:
            self.indexed += size or 0
            if not 0 <= (size or 0) <= _MAX_HEADER_BYTES or self.indexed > _MAX_INDEX_BYTES:
                raise tarfile.ReadError("its headers are too large")
        return super().read(size)


class Workspace(ExitStack):
    """A build's scratch files. One archive may unpack to `max_bytes`, and all together to thrice that."""

    def __init__(self, directory: Path, max_bytes: int) -> None:
        super().__init__()
        self.directory = directory
        self.max_bytes = max_bytes
        self._files = 0
        self._bytes = 0
        self._entries = 0

    def new_path(self) -> Path:
        self._files += 1
        return self.directory / f"scratch-{self._files}"

    def open_file(self, path: Path, what: str, *, has_whiteouts: bool = False) -> Layer:
        """As `open`, and the file is used up."""
        with path.open("rb") as file:
            path.unlink()
            return self.open(file, what, has_whiteouts=has_whiteouts)

    def open(
        self, source: IO[bytes], what: str, *, has_whiteouts: bool = False, is_pipe: bool = False
    ) -> Layer:
        """`source` is a tar archive, compressed or not. `what` names it in errors."""
        path, digest = self.new_path(), hashlib.sha256()
        with path.open("wb") as copy:
            stream = source if is_pipe else decompressed(source)
            while chunk := _read(stream, what):
                self._bytes += len(chunk)
                self._check_size(copy.tell() + len(chunk), what)
                digest.update(chunk)
                copy.write(chunk)
        try:
            return Layer(self._index(path, what), path, digest.hexdigest(), has_whiteouts)
        except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
            raise BuildFailed(f"{what} is not a whole tar archive ({str(error)[:100]}).") from None

    def _check_size(self, size: int, what: str) -> None:
        if size > self.max_bytes or self._bytes > 3 * self.max_bytes:
            raise BuildFailed(f"{what} unpacks past the limit of {self.max_bytes >> 20} MiB for an image.")

    def _index(self, path: Path, what: str) -> tarfile.TarFile:
        file = self.enter_context(_HeaderBounded(path))
        archive = tarfile.TarFile(fileobj=file, encoding="utf-8")
        size = offset = 0
        for member in archive:
            if member.size < 0 or member.offset_data <= offset:
                raise tarfile.ReadError("a header leads backwards")
            offset = member.offset_data
            size += member.size  # A sparse file counts at its full size.
            self._check_size(size, what)
            self._entries += 1
            if self._entries > MAX_ENTRIES:
                raise BuildFailed(f"{what} takes the build past the limit of {MAX_ENTRIES} files.")
        # tarfile takes a damaged header for the end, which would silently lose all that follows.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE).strip(b"\0"):
            raise tarfile.ReadError("a header is damaged")
        file.indexing = False
        return archive


def _read(stream: IO[bytes], what: str) -> bytes:
    try:
        return stream.read(1 << 20)
    except (*_DAMAGED, OSError) as error:
        raise BuildFailed(f"{what} cannot be decompressed ({str(error)[:100]}).") from None
