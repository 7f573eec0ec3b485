"""A folder as a tar stream. Guests run this module too, so it uses only the standard library."""

import contextlib
import errno
import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import IO, Any, Self

MAX_ENTRIES = 5_000_000
_CHUNK_BYTES = 256 << 10
_MAX_HEADER_BYTES = 1 << 16
_EXTENDED = (tarfile.XHDTYPE, tarfile.SOLARIS_XHDTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
_KEPT_BITS = 0o1777
"""Not set-user-ID or set-group-ID, since owners are not kept."""


@dataclass
class Copied:
    """Links count as files, and folders do not."""

    files: int = 0
    bytes: int = 0


def pack(folder: str) -> Iterator[bytes]:
    """Sockets and devices, which mean nothing on another machine, are left out."""
    buffer = bytearray()
    for piece in _pieces(folder):
        buffer += piece
        if len(buffer) >= _CHUNK_BYTES:
            yield bytes(buffer)
            buffer.clear()
    yield bytes(buffer) + bytes(2 * tarfile.BLOCKSIZE)


def _pieces(folder: str) -> Iterator[bytes]:
    first_names: dict[tuple[int, int], str] = {}
    waiting = [(".", os.path.realpath(folder))]
    while waiting:
        name, path = waiting.pop()
        status, info = os.lstat(path), tarfile.TarInfo(name)
        info.mode, info.mtime = stat.S_IMODE(status.st_mode), status.st_mtime_ns // 10**9
        info.pax_headers = {"mtime": f"{Decimal(status.st_mtime_ns).scaleb(-9):f}"}
        identity = status.st_dev, status.st_ino
        if stat.S_ISDIR(status.st_mode):
            info.type = tarfile.DIRTYPE
            children = sorted(os.listdir(path), reverse=True)
            waiting += [(f"{name}/{child}", os.path.join(path, child)) for child in children]
        elif stat.S_ISLNK(status.st_mode):
            info.type, info.linkname = tarfile.SYMTYPE, os.readlink(path)
        elif stat.S_ISFIFO(status.st_mode):
            info.type = tarfile.FIFOTYPE
        elif not stat.S_ISREG(status.st_mode):
            continue
        elif status.st_nlink > 1 and first_names.setdefault(identity, name) != name:
            info.type, info.linkname = tarfile.LNKTYPE, first_names[identity]
        else:
            info.size = status.st_size
        yield info.tobuf(tarfile.PAX_FORMAT, "utf-8")
        if info.size:
            yield from _content(path, info.size)


def _content(path: str, size: int) -> Iterator[bytes]:
    with open(path, "rb") as file:
        for start in range(0, size, _CHUNK_BYTES):
            wanted = min(_CHUNK_BYTES, size - start)
            if len(chunk := file.read(wanted)) < wanted:
                raise OSError(errno.EBUSY, "It shrank while it was being copied", path)
            yield chunk
    yield bytes(-size % tarfile.BLOCKSIZE)


class _Header(tarfile.TarInfo):
    """tarfile takes a cut or damaged header for the end, and reads an extended one of any size."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # A block of zeros.
                raise
            raise tarfile.ReadError("it is cut short or damaged") from None

    def _proc_member(self, archive: tarfile.TarFile) -> object:
        """tarfile's hook for subclasses. It sees each header before what follows that is read."""
        is_extended = self.type in (*_EXTENDED, tarfile.XGLTYPE)
        if self.size < 0 or (is_extended and self.size > _MAX_HEADER_BYTES):
            raise tarfile.ReadError("a header has an impossible size")
        if self.type == tarfile.GNUTYPE_SPARSE:
            raise tarfile.ReadError("it has a sparse file")
        return super()._proc_member(archive)  # type: ignore[misc]

    def _proc_gnusparse_10(self, *_: object) -> None:
        raise tarfile.ReadError("it has a sparse file")


def unpack(source: IO[bytes], folder: str, owner: tuple[int, int] | None = None) -> Copied:
    """Merge an archive into `folder`, writing nowhere else: links are made, and never followed.

    Each file appears whole. Raises OSError, also for an archive that is not sound.
    """
    target = _Target(os.path.realpath(folder), owner)
    try:
        with tarfile.open(fileobj=source, mode="r|", tarinfo=_Header, encoding="utf-8") as opened:
            archive: Any = opened
            for _ in range(MAX_ENTRIES):
                if (member := archive.next()) is None:
                    return target.finish()
                archive.members.clear()
                if member.sparse is not None or member.size < 0 or len(archive.pax_headers) > 100:
                    raise tarfile.ReadError("it has a sparse file or an impossible header")
                target.add(member, archive.extractfile(member) if member.isreg() else None)
            raise tarfile.ReadError(f"it has {MAX_ENTRIES:,} entries or more")
    except (tarfile.TarError, ValueError, ArithmeticError, RecursionError) as error:
        raise OSError(errno.EINVAL, f"The archive cannot be unpacked: {str(error)[:300]}") from None


class _Target:
    def __init__(self, root: str, owner: tuple[int, int] | None) -> None:
        self._root, self._owner = root, owner
        self._copied = Copied()
        self._folders: dict[str, tuple[int, int]] = {}
        self._checked: set[str] = set()
        """Real folders. They stay so, since nothing here replaces a folder."""
        self._is_new = self._make_root(root)

    def add(self, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        path = self._place(member.name)
        stamp = member.mode & _KEPT_BITS, int(Decimal(member.pax_headers.get("mtime", member.mtime)) * 10**9)
        if member.isdir():
            if path != self._root:
                self._make_folder(path)
                if not os.access(path, os.W_OK | os.X_OK):
                    os.chmod(path, 0o700)
            if path != self._root or self._is_new:
                self._folders[path] = stamp
            return
        if os.path.isdir(path) and not os.path.islink(path):
            raise OSError(errno.EEXIST, "A folder is in the way of this file", path)
        partial = os.path.join(os.path.dirname(path), f".stockade-creating-{os.urandom(8).hex()}")
        try:
            self._create(partial, member, content)
            if not member.islnk():
                self._own(partial)
                _stamp(partial, *stamp)
            os.replace(partial, path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        finally:
            with contextlib.suppress(OSError):
                os.unlink(partial)
        self._copied.files += 1
        self._copied.bytes += member.size if content else 0

    def finish(self) -> Copied:
        for path in sorted(self._folders, reverse=True):  # Last, since filling a folder changes its time.
            _stamp(path, *self._folders[path])
        return self._copied

    def _create(self, path: str, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        if content:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                shutil.copyfileobj(content, file, _CHUNK_BYTES)
        elif member.issym():
            os.symlink(member.linkname, path)
        elif member.islnk() and stat.S_ISREG(os.lstat(original := self._place(member.linkname)).st_mode):
            os.link(original, path)
        elif member.isfifo():
            os.mkfifo(path)
        else:
            raise ValueError(f"{member.name!r} is not a file, a folder or a link")

    def _place(self, name: str) -> str:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        # Windows reads more into a name: drives, its own separator, and dots or spaces at the end.
        is_odd = os.name == "nt" and any({"\\", ":"} & set(part) or part[-1] in ". " for part in parts)
        if name.startswith("/") or ".." in parts or is_odd:
            raise ValueError(f"{name!r} leads outside the folder")
        path = self._root
        for part in parts:
            self._make_folder(path)
            path = os.path.join(path, part)
        return path

    def _make_folder(self, path: str) -> None:
        if path in self._checked:
            return
        if not os.path.lexists(path):
            os.mkdir(path)
            self._own(path)
        elif not stat.S_ISDIR(os.lstat(path).st_mode):
            raise OSError(errno.EEXIST, "A file or a link is in the way of this folder", path)
        self._checked.add(path)

    def _make_root(self, path: str) -> bool:
        is_new = not os.path.lexists(path)
        if is_new:
            self._make_root(os.path.dirname(path))
        self._make_folder(path)
        return is_new

    def _own(self, path: str) -> None:
        if self._owner:
            os.lchown(path, *self._owner)


def _stamp(path: str, mode: int, modified_ns: int) -> None:
    if not os.path.islink(path):
        os.chmod(path, mode)
        os.utime(path, ns=(modified_ns, modified_ns))
    elif os.utime in os.supports_follow_symlinks:
        os.utime(path, ns=(modified_ns, modified_ns), follow_symlinks=False)
