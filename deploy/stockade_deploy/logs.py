"""Reads the daemons' logs, merged by time."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stockade_deploy.daemon import Daemon
from stockade_services.log_stream import previous

Entry = dict[str, Any]


def recent(daemons: Sequence[Daemon], count: int) -> list[Entry]:
    """The last `count` entries of each daemon."""
    stamped = []
    for daemon in daemons:
        timestamp = ""  # A line with no time of its own, as in a crash report, stays with the one before it.
        for line in daemon.last_lines(count):
            entry = _parse(daemon.name, line)
            timestamp = str(entry.get("timestamp", timestamp))
            stamped.append((timestamp, entry))
    return [entry for _, entry in sorted(stamped, key=lambda pair: pair[0])]


def follow(daemons: Sequence[Daemon], count: int) -> Iterator[Entry]:
    """The recent entries, then each new one for ever."""
    tails = {daemon.name: _Tail(daemon.log) for daemon in daemons}
    yield from recent(daemons, count)
    while True:
        for name, tail in tails.items():
            for line in tail.new_lines():
                yield _parse(name, line)
        time.sleep(0.2)


class _Tail:
    """Reads on from the present end of a log, and across its rotations."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._inode, self._offset = 0, 0
        with suppress(FileNotFoundError):
            found = path.stat()
            self._inode, self._offset = found.st_ino, found.st_size

    def new_lines(self) -> Iterator[str]:
        for path in (previous(self._path), self._path):
            with suppress(FileNotFoundError), path.open("rb") as log:
                found = os.fstat(log.fileno())
                if found.st_ino != self._inode and path != self._path:
                    continue
                if found.st_ino != self._inode or found.st_size < self._offset:
                    self._inode, self._offset = found.st_ino, 0
                log.seek(self._offset)
                while (line := log.readline()).endswith(b"\n"):
                    self._offset += len(line)
                    yield line[:-1].decode(errors="replace")


def describe(entry: Entry) -> str:
    leading = ("timestamp", "service", "level", "event")
    fields = [str(entry[name]) for name in leading if name in entry]
    fields += [f"{name}={json.dumps(value)}" for name, value in entry.items() if name not in leading]
    return " ".join(fields)


def _parse(service: str, line: str) -> Entry:
    try:
        entry = json.loads(line)
    except ValueError:
        entry = None
    return {"service": service} | (entry if isinstance(entry, dict) else {"event": line})
