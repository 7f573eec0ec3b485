"""Directory watches on inotify, streamed to the host or kept for it to poll."""

import contextlib
import os
import struct
from collections import deque
from collections.abc import Iterator

from stockade_guest.agent import entries, failures, libc
from stockade_guest.agent.defaults import Defaults
from stockade_guest.agent.failures import Failure, printable
from stockade_guest.agent.loop import READ, Callback, Loop
from stockade_guest.agent.session import Operation, Stream
from stockade_guest.agent.transfers import CREATING_PREFIX, REPLACING_PREFIX
from stockade_guest.agent.wire import Json

CREATE, WRITE, REMOVE, RENAME, CHMOD = 1, 2, 3, 4, 5
MAX_BEHIND = 10_000
MAX_KEPT = 64
_BATCH = 32

_MODIFY, _ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _IGNORED, _IS_DIRECTORY = 0x4000, 0x8000, 0x40000000
_CHANGES = {
    _MODIFY: WRITE,
    _ATTRIB: CHMOD,
    _MOVED_FROM: RENAME,
    _MOVED_TO: CREATE,
    _CREATE: CREATE,
    _DELETE: REMOVE,
}
_MASK = sum(_CHANGES)
_EVENT = struct.Struct("iIII")


class _Watch:
    def __init__(self, loop: Loop, defaults: Defaults, request: Json) -> None:
        self.on_change: Callback = lambda: None
        self.failure: Failure | None = None
        self._loop = loop
        self._accounts = defaults.accounts
        self._root = defaults.resolve(request["path"], defaults.account(request))
        self._recursive = request["recursive"]
        self._include_entries = request["include_entries"]
        self._changes: deque[Json] = deque()
        self._directories: dict[int, str] = {}
        self._upload: tuple[int, tuple[int, ...]] = (0, ())
        os.stat(self._root)
        if not os.path.isdir(self._root):
            raise Failure(failures.INVALID, f"{self._root} is not a directory")
        self._fd = libc.inotify_init()
        try:
            self._add("", announce=False)
        except OSError:
            self.close()
            raise
        loop.watch(self._fd, READ, self.read)

    def close(self) -> None:
        self._loop.close(self._fd)

    def batches(self) -> Iterator[Json]:
        while self._changes:
            yield {"changes": [self._changes.popleft() for _ in range(min(_BATCH, len(self._changes)))]}
        if self.failure:
            raise self.failure

    def read(self) -> None:
        try:
            data = os.read(self._fd, 1 << 16)
        except BlockingIOError:
            return
        at = 0
        while at < len(data) and not self.failure:
            watch, mask, cookie, length = _EVENT.unpack_from(data, at)
            at += _EVENT.size + length
            self._handle(watch, mask, cookie, os.fsdecode(data[at - length : at].rstrip(b"\0")))
        if self.failure:
            self._loop.unwatch(self._fd)
        self.on_change()

    def _handle(self, watch: int, mask: int, cookie: int, name: str) -> None:
        if mask & _OVERFLOW or len(self._changes) >= MAX_BEHIND:
            self.failure = Failure(failures.EXHAUSTED, "the watch fell too far behind: start it again")
        elif mask & _IGNORED:
            if self._directories.pop(watch, None) == "":
                self.failure = Failure(failures.NOT_FOUND, f"{self._root} was removed while it was watched")
        elif name.startswith((CREATING_PREFIX, REPLACING_PREFIX)):
            if mask & _MOVED_FROM:
                self._upload = (
                    cookie,
                    (CREATE, CHMOD, WRITE) if name.startswith(CREATING_PREFIX) else (WRITE,),
                )
        elif name and watch in self._directories and mask & _MASK:
            path = os.path.join(self._directories[watch], name)
            is_upload = mask & _MOVED_TO and cookie == self._upload[0]
            for change in self._upload[1] if is_upload else (_CHANGES[mask & _MASK],):
                self._note(path, change)
            if mask & _IS_DIRECTORY and self._recursive:
                self._track(path, mask)

    def _track(self, path: str, mask: int) -> None:
        if mask & (_CREATE | _MOVED_TO):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                self._add(path, announce=bool(mask & _CREATE))
        elif mask & _MOVED_FROM:
            for watch, directory in list(self._directories.items()):
                if f"{directory}/".startswith(f"{path}/"):
                    del self._directories[watch]
                    libc.inotify_remove_watch(self._fd, watch)

    def _add(self, directory: str, *, announce: bool) -> None:
        """`announce` reports what appeared in a new directory before its watch was in place."""
        absolute = os.path.join(self._root, directory)
        self._directories[libc.inotify_add_watch(self._fd, absolute, _MASK)] = directory
        for entry in list(os.scandir(absolute)) if self._recursive else ():
            path = os.path.join(directory, entry.name)
            if announce and not entry.name.startswith(CREATING_PREFIX):
                self._note(path, CREATE)
                if entry.is_file(follow_symlinks=False) and entry.stat().st_size:
                    self._note(path, WRITE)
            if entry.is_dir(follow_symlinks=False):
                with contextlib.suppress(FileNotFoundError):
                    self._add(path, announce=announce)

    def _note(self, path: str, change: int) -> None:
        noted: Json = {"name": printable(path), "type": change}
        if self._include_entries and change not in (REMOVE, RENAME):
            with contextlib.suppress(OSError):
                noted["entry"] = entries.describe(os.path.join(self._root, path), self._accounts)
        self._changes.append(noted)


class Watches:
    def __init__(self, loop: Loop, defaults: Defaults) -> None:
        self._loop = loop
        self._defaults = defaults
        self._kept: dict[str, _Watch] = {}

    def operations(self) -> dict[str, Operation]:
        return {
            "watch": self._stream,
            "watch.create": self._create,
            "watch.poll": self._poll,
            "watch.remove": self._remove,
        }

    def _stream(self, stream: Stream, request: Json) -> None:
        watch = _Watch(self._loop, self._defaults, request)

        def pump() -> None:
            batches = watch.batches()
            try:
                while stream.has_credit and (batch := next(batches, None)):
                    stream.message(batch)
            except Failure as failure:
                stream.fail(failure)

        stream.on_close = watch.close
        stream.on_credit = watch.on_change = pump
        stream.message({"changes": []})

    def _create(self, stream: Stream, request: Json) -> Json:
        if len(self._kept) >= MAX_KEPT:
            raise Failure(failures.EXHAUSTED, f"this sandbox has {MAX_KEPT} watches already: remove one")
        watch_id = os.urandom(8).hex()
        self._kept[watch_id] = _Watch(self._loop, self._defaults, request)
        return {"watch_id": watch_id}

    def _poll(self, stream: Stream, request: Json) -> None:
        watch = self._find(request)
        watch.read()
        batches = watch.batches()
        # A failure waits for the next poll, or it would take the last changes with it.
        gathered = []
        try:
            for batch in batches:
                gathered.append(batch)
        except Failure:
            if not gathered:
                raise
        stream.pour(iter(gathered))

    def _remove(self, stream: Stream, request: Json) -> Json:
        self._find(request).close()
        del self._kept[request["watch_id"]]
        return {}

    def _find(self, request: Json) -> _Watch:
        if request["watch_id"] not in self._kept:
            raise Failure(failures.NOT_FOUND, f"watch {request['watch_id']} not found")
        return self._kept[request["watch_id"]]
