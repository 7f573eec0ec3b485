"""Looking for a secret in stored bytes, whether or not they are compressed."""

import base64
import mmap
import os
import re
import zlib
from contextlib import suppress

import zstandard

from stockade_hostd.host.sparse import data_extents

_DECOMPRESSORS = {
    b"\x28\xb5\x2f\xfd": lambda: zstandard.ZstdDecompressor().decompressobj(),
    b"\x1f\x8b\x08": lambda: zlib.decompressobj(31),
}
_STEP = 1 << 16


def holds(marker, data):
    """Whether the marker is there plain, in hex or base64, or in a zstd or gzip stream at any offset."""
    forms = (marker, marker.hex().encode(), base64.b64encode(marker)[:-4])
    if any(data.find(form) >= 0 for form in forms):
        return True
    return any(
        _stream_holds(marker, decompressor(), data, found.start())
        for magic, decompressor in _DECOMPRESSORS.items()
        for found in re.finditer(re.escape(magic), data)
    )


def _stream_holds(marker, decompressor, data, start):
    tail = b""
    with suppress(zstandard.ZstdError, zlib.error):
        for offset in range(start, len(data), _STEP):
            tail = tail[-len(marker) :] + decompressor.decompress(data[offset : offset + _STEP])
            if marker in tail:
                return True
            if decompressor.eof:
                break
    return False


def files_holding(marker, *roots, changed_since=0):
    """The regular files under the roots that hold it. Files served from memory by FUSE rest nowhere."""
    with open("/proc/self/mounts") as mounts:
        served = {fields[1] for fields in map(str.split, mounts) if fields[2].startswith(("fuse", "nsfs"))}
    found = []
    for root in roots:
        for directory, subdirectories, names in os.walk(root):
            subdirectories[:] = [
                name for name in subdirectories if os.path.join(directory, name) not in served
            ]
            for path in (
                os.path.join(directory, name) for name in names if os.path.join(directory, name) not in served
            ):
                with suppress(FileNotFoundError):
                    if (
                        os.path.isfile(path)
                        and os.stat(path).st_mtime >= changed_since
                        and _holds(marker, path)
                    ):
                        found.append(path)
    return found


def _holds(marker, path):
    with open(path, "rb") as file:
        extents = list(data_extents(file.fileno()))
        if sum(length for _, length in extents) < 256 << 20:
            return holds(marker, b"".join(os.pread(file.fileno(), size, at) for at, size in extents))
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return holds(marker, content)
