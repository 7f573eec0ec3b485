"""A filesystem that exists only as an index over tar archives.

No name in an archive ever reaches the host's filesystem, and links are followed inside the index, so an
archive has nowhere to write but its own root.
"""

import io
import posixpath
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO

from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.layers import MAX_ENTRIES, MAX_PATH_BYTES, Layer

_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"
_KEPT_ATTRIBUTES = ("SCHILY.xattr.user.", "SCHILY.xattr.security.capability")
_MAX_LINKS = 40
_MAX_DEPTH = 256
_MAX_ID = 2**32 - 2


@dataclass(eq=False, slots=True)
class Node:
    """A file with several hard links is one node under several names."""

    info: tarfile.TarInfo
    archive: tarfile.TarFile | None = None
    children: dict[str, "Node"] = field(default_factory=dict)

    def open(self) -> IO[bytes]:
        return (self.archive.extractfile(self.info) if self.archive else None) or io.BytesIO()


def _directory() -> Node:
    info = tarfile.TarInfo()
    info.type, info.mode = tarfile.DIRTYPE, 0o755
    return Node(info)


def _parts(name: str) -> list[str]:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise BuildFailed(f"The archive's entry {name[:200]!r} leads outside its root.")
    if len(parts) > _MAX_DEPTH or not all(_fits(part, 255) for part in parts):
        raise BuildFailed(f"The archive's entry {name[:200]!r} is not a path that Linux can hold.")
    return parts


def _fits(name: str, limit: int) -> bool:
    return "\0" not in name and 0 < len(name.encode(errors="surrogateescape")) <= limit


class Tree:
    def __init__(self, layers: Iterable[Layer] = ()) -> None:
        self.root = _directory()
        self._implied = 0
        for layer in layers:
            self.apply(layer)

    def apply(self, layer: Layer) -> None:
        entries = [(_parts(member.name), member) for member in layer.archive.getmembers()]
        if layer.has_whiteouts:
            # They hide only what lower layers hold, wherever they stand in this one.
            for parts, _ in entries:
                if parts and parts[-1].startswith(_WHITEOUT):
                    self._hide(parts)
            entries = [entry for entry in entries if not any(part.startswith(_WHITEOUT) for part in entry[0])]
        for parts, member in entries:
            if not (member.ischr() or member.isblk()):  # A guest's /dev is its kernel's.
                self._add(parts, member, layer.archive)

    def find(self, path: str, *, follow: bool = True) -> Node | None:
        if follow:
            return self._walk(path.split("/"), create=False)
        directory, name = posixpath.split(path)
        parent = self.find(directory)
        return parent.children.get(name) if parent else None

    def read(self, path: str, limit: int = 4 << 20) -> bytes | None:
        node = self.find(path)
        return node.open().read(limit) if node and node.info.isreg() else None

    def make_directory(self, path: str) -> Node:
        node = self._walk(path.split("/"), create=True)
        if node is None or not node.info.isdir():
            raise BuildFailed(f"{path[:200]!r} is not a directory in the image.")
        return node

    def _hide(self, parts: list[str]) -> None:
        parent: Node | None = self.root
        for part in parts[
            :-1
        ]:  # Not through links: a directory that replaces one hides nothing of its target.
            parent = parent.children.get(part) if parent else None
        if parent and parts[-1] == _OPAQUE:
            parent.children.clear()
        elif parent:
            parent.children.pop(parts[-1].removeprefix(_WHITEOUT), None)

    def _add(self, parts: list[str], member: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
        ids_fit = 0 <= member.uid <= _MAX_ID and 0 <= member.gid <= _MAX_ID
        if not ids_fit or (member.issym() and not _fits(member.linkname, MAX_PATH_BYTES)):
            raise BuildFailed(f"The archive's entry {member.name[:200]!r} has an impossible owner or target.")
        if not parts:
            self.root.info = member if member.isdir() else self.root.info
            return
        parent = self.make_directory("/".join(parts[:-1]))
        present = parent.children.get(parts[-1])
        if member.islnk():
            target = self.find("/".join(_parts(member.linkname)), follow=False)
            if target is None or target.info.isdir():
                raise BuildFailed(f"The hard link {member.name[:200]!r} leads to no file of the archive.")
            parent.children[parts[-1]] = target
        elif member.isdir() and present and present.info.isdir():
            present.info = member
        elif member.isdir() or member.isreg() or member.issym() or member.isfifo():
            parent.children[parts[-1]] = Node(member, archive)

    def _walk(self, parts: list[str], *, create: bool) -> Node | None:
        """As a kernel does under chroot: `..` stops at the root, and an absolute link starts there."""
        trail, waiting, links = [self.root], parts[::-1], 0
        while waiting:
            part = waiting.pop()
            if part in ("", "."):
                continue
            if not trail[-1].info.isdir() or links > _MAX_LINKS or len(trail) > _MAX_DEPTH:
                return None
            if part == "..":
                del trail[max(1, len(trail) - 1) :]
                continue
            if part not in trail[-1].children:
                if not create or self._implied > MAX_ENTRIES or not _fits(part, 255):
                    return None
                self._implied += 1
                trail[-1].children[part] = _directory()
            node = trail[-1].children[part]
            if node.info.issym():
                links += 1
                waiting += node.info.linkname.split("/")[::-1]
                del trail[1 if node.info.linkname.startswith("/") else len(trail) :]
            else:
                trail.append(node)
        return trail[-1]


def walk(name: str, node: Node) -> Iterator[tuple[str, Node]]:
    """The node and all below it, each directory before its content, in a fixed order."""
    waiting = [(name, node)]
    while waiting:
        name, node = waiting.pop()
        yield name, node
        waiting += [
            (f"{name}/{child}", node.children[child]) for child in sorted(node.children, reverse=True)
        ]


def write_tar(entries: Iterable[tuple[str, Node]], stream: IO[bytes], max_bytes: int) -> None:
    """Every header is made anew from checked fields, so what reads this never parses a tenant's bytes."""
    written: dict[Node, str] = {}
    size = 0
    for name, node in entries:
        source, info = node.info, tarfile.TarInfo(name)
        if not _fits(name, MAX_PATH_BYTES):
            raise BuildFailed(f"The path {name[:200]!r} is longer than Linux allows.")
        info.mode, info.uid, info.gid = source.mode & 0o7777, source.uid, source.gid
        info.mtime = int(source.mtime) if 0 <= source.mtime < 2**32 else 0
        if source.isreg() and written.setdefault(node, name) != name:
            info.type, info.linkname = tarfile.LNKTYPE, written[node]
        elif source.isreg():
            info.size = source.size
            info.pax_headers = {
                key: value
                for key, value in source.pax_headers.items()
                if key.startswith(_KEPT_ATTRIBUTES) and _fits(key, 255) and len(value) <= 4096
            }
        else:
            info.type, info.linkname = source.type, source.linkname if source.issym() else ""
        size += info.size
        if size > max_bytes:
            raise BuildFailed(f"The image is larger than the limit of {max_bytes >> 20} MiB.")
        stream.write(info.tobuf(tarfile.PAX_FORMAT, "utf-8"))
        if info.size:
            _copy(node, stream)
    stream.write(bytes(2 * tarfile.BLOCKSIZE))


def _copy(node: Node, stream: IO[bytes]) -> None:
    content = node.open()
    try:
        while chunk := content.read(1 << 20):
            stream.write(chunk)
    except tarfile.TarError:
        raise BuildFailed(f"The archive ends in the middle of {node.info.name[:200]!r}.") from None
    stream.write(bytes(-node.info.size % tarfile.BLOCKSIZE))
