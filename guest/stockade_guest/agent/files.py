"""Operations on paths. They run as root; what they create belongs to the user that they were asked for."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator

from stockade_guest.agent import entries, failures
from stockade_guest.agent.accounts import Account
from stockade_guest.agent.defaults import Defaults
from stockade_guest.agent.failures import Failure
from stockade_guest.agent.session import Operation, Stream
from stockade_guest.agent.wire import Json

MAX_LISTED = 100_000
_BATCH_BYTES = 1 << 15


class Files:
    def __init__(self, defaults: Defaults) -> None:
        self._defaults = defaults

    def operations(self) -> dict[str, Operation]:
        return {
            "stat": self._stat,
            "list": self._list,
            "mkdir": self._make_directory,
            "move": self._move,
            "remove": self._remove,
        }

    def _stat(self, stream: Stream, request: Json) -> Json:
        try:
            return self._describe(self._path(request))
        except NotADirectoryError as error:
            raise Failure(failures.NOT_FOUND, f"{error.filename}: No such file or directory") from None

    def _list(self, stream: Stream, request: Json) -> None:
        path = self._path(request)
        stream.pour(self._batches(_walk(path, sorted(os.listdir(path)), request["depth"] or 1)))

    def _batches(self, paths: Iterator[str]) -> Iterator[Json]:
        batch: list[Json] = []
        size = 0
        for count, path in enumerate(paths):
            if count == MAX_LISTED:
                raise Failure(failures.INVALID, f"there are over {MAX_LISTED} entries: list less at once")
            with contextlib.suppress(FileNotFoundError):
                batch.append(self._describe(path))
                size += 256 + len(path) + (4096 if batch[-1]["metadata"] else 0)
            if size > _BATCH_BYTES:
                yield {"entries": batch}
                batch, size = [], 0
        yield {"entries": batch}

    def _make_directory(self, stream: Stream, request: Json) -> Json:
        path = self._path(request)
        created = not os.path.isdir(path)
        make_directories(path, self._defaults.account(request))
        return {"entry": self._describe(path), "created": created}

    def _move(self, stream: Stream, request: Json) -> Json | None:
        source, destination = self._path(request, "source"), self._path(request, "destination")
        os.lstat(source)
        make_directories(os.path.dirname(destination), self._defaults.account(request))
        try:
            os.rename(source, destination)
        except OSError as error:
            # overlayfs says this of the image's own directories too, not only of another disk.
            if error.errno != errno.EXDEV:
                raise
            stream.finish_in_thread(lambda: self._copy_and_remove(source, destination))
            return None
        return self._describe(destination)

    def _copy_and_remove(self, source: str, destination: str) -> Json:
        if os.path.ismount(source):
            raise Failure(failures.CONFLICT, f"{source} is a mount point and cannot be moved")
        if _is_directory(source) and os.path.lexists(destination):
            os.rmdir(destination)
        _copy(source, destination)
        _remove_tree(source)
        return self._describe(destination)

    def _remove(self, stream: Stream, request: Json) -> Json | None:
        path = self._path(request)
        if not request["path"] or path == "/":
            raise Failure(failures.INVALID, "name a path to remove, other than /")
        if not _is_directory(path):
            os.unlink(path)
        elif request["recursive"]:
            stream.finish_in_thread(lambda: _remove_tree(path))
            return None
        else:
            os.rmdir(path)
        return {}

    def _path(self, request: Json, key: str = "path") -> str:
        return self._defaults.resolve(request[key], self._defaults.account(request))

    def _describe(self, path: str) -> Json:
        return entries.describe(path, self._defaults.accounts)


def make_directories(path: str, owner: Account) -> None:
    missing = []
    while not os.path.isdir(path):
        if os.path.lexists(path):
            raise Failure(failures.INVALID, f"{path} exists and is not a directory")
        missing.append(path)
        path = os.path.dirname(path)
    for directory in reversed(missing):
        os.mkdir(directory, 0o755)
        os.chown(directory, owner.uid, owner.gid)


def _walk(directory: str, names: list[str], depth: int) -> Iterator[str]:
    for name in names:
        path = os.path.join(directory, name)
        yield path
        if depth > 1 and _is_directory(path):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                yield from _walk(path, sorted(os.listdir(path)), depth - 1)


def _is_directory(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _copy(source: str, destination: str) -> None:
    if _is_directory(source):
        os.mkdir(destination)
        for name in os.listdir(source):
            _copy(f"{source}/{name}", f"{destination}/{name}")
    else:
        shutil.copyfile(source, destination, follow_symlinks=False)
    status = os.lstat(source)
    os.lchown(destination, status.st_uid, status.st_gid)
    shutil.copystat(source, destination, follow_symlinks=False)


def _remove_tree(path: str) -> Json:
    if _is_directory(path):
        shutil.rmtree(path)
    else:
        os.unlink(path)
    return {}
