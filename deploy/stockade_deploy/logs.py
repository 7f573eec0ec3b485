"""Reads the daemons' logs, merged by time."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

from stockade_deploy.daemon import Daemon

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
    offsets = {daemon: daemon.log.stat().st_size if daemon.log.exists() else 0 for daemon in daemons}
    yield from recent(daemons, count)
    while True:
        for daemon in daemons:
            if not daemon.log.exists():
                continue
            with daemon.log.open("rb") as log:
                rotated = os.fstat(log.fileno()).st_size < offsets[daemon]
                offsets[daemon] = log.seek(0 if rotated else offsets[daemon])
                while (line := log.readline()).endswith(b"\n"):
                    offsets[daemon] += len(line)
                    yield _parse(daemon.name, line[:-1].decode(errors="replace"))
        time.sleep(0.2)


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
