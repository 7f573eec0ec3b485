"""Streams files in and out. An upload appears whole or not at all."""

import contextlib
import os
import stat
from collections.abc import Iterator

from stockade_guest.agent import entries, failures, wire
from stockade_guest.agent.defaults import Defaults
from stockade_guest.agent.failures import Failure
from stockade_guest.agent.files import make_directories
from stockade_guest.agent.session import Operation, Stream
from stockade_guest.agent.wire import Json

# An upload's temporary name. Watches leave these out, and report the final rename as what it means.
CREATING_PREFIX = ".stockade-creating-"
REPLACING_PREFIX = ".stockade-replacing-"


class Transfers:
    def __init__(self, defaults: Defaults) -> None:
        self._defaults = defaults

    def operations(self) -> dict[str, Operation]:
        return {"read": self._read, "write": self._write}

    def _read(self, stream: Stream, request: Json) -> None:
        path = self._defaults.resolve(request["path"], self._defaults.account(request))
        status = os.stat(path)
        _require_regular(path, status)
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        stream.on_close = lambda: os.close(fd)
        stream.message(entries.describe(path, self._defaults.accounts))
        # Stop at the present size of a file that grows. Those in /proc claim none, and are read whole.
        end = status.st_size or 1 << 62
        if request["length"]:
            end = min(end, request["offset"] + request["length"])
        stream.pour(_chunks(fd, request["offset"], end))

    def _write(self, stream: Stream, request: Json) -> None:
        account = self._defaults.account(request)
        named = self._defaults.resolve(request["path"], account)
        path = os.path.realpath(named) if os.path.islink(named) else named
        if request["path"].endswith("/"):
            raise Failure(failures.INVALID, f"{request['path']} names a directory, not a file")
        make_directories(os.path.dirname(path), account)
        mode, owner, prefix = 0o644, (account.uid, account.gid), CREATING_PREFIX
        with contextlib.suppress(FileNotFoundError):
            old = os.stat(path)
            _require_regular(path, old)
            mode, prefix = stat.S_IMODE(old.st_mode), REPLACING_PREFIX
            if not request["user"]:
                owner = old.st_uid, old.st_gid
        temporary = os.path.join(os.path.dirname(path), prefix + os.urandom(8).hex())
        with _blaming(path):
            fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)

        def write(data: bytes) -> None:
            with _blaming(path):
                written = 0
                while written < len(data):
                    written += os.write(fd, data[written:])
            stream.consumed(data)

        def commit() -> None:
            with _blaming(path):
                for key, value in request["metadata"].items():
                    os.setxattr(fd, entries.METADATA_PREFIX + key, value.encode())
                os.fchown(fd, *owner)
                os.fchmod(fd, request.get("mode", mode))
                if "modified_ns" in request:
                    os.utime(fd, ns=(request["modified_ns"], request["modified_ns"]))
                os.rename(temporary, path)
            stream.finish(entries.describe(named, self._defaults.accounts))

        def clean_up() -> None:
            os.close(fd)
            with contextlib.suppress(OSError):
                os.unlink(temporary)

        stream.on_data, stream.on_end, stream.on_close = write, commit, clean_up


def _chunks(fd: int, offset: int, end: int) -> Iterator[bytes]:
    while offset < end and (data := os.pread(fd, min(wire.CHUNK, end - offset), offset)):
        offset += len(data)
        yield data


def _require_regular(path: str, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        what = "a directory" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise Failure(failures.INVALID, f"{path} is {what}")


@contextlib.contextmanager
def _blaming(path: str) -> Iterator[None]:
    """Makes an error name the user's file instead of the temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
