"""Where log lines go: standard error, which may be a file that must rotate, on a disk that may be full."""

import fcntl
import os
import threading
from contextlib import suppress
from pathlib import Path

FILE_VARIABLE = "STOCKADE_LOG_FILE"
"""Set by whoever points a daemon's standard error at a file. The daemon then rotates that file."""
ROTATE_BYTES = 64 << 20
_STDOUT, _STDERR = 1, 2


def previous(path: Path) -> Path:
    return path.with_name(f"{path.name}.1")


def open_log(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


class LogStream:
    """Drops a line that it cannot write, and counts it."""

    def __init__(self) -> None:
        self.lost = 0
        self._path = Path(name) if (name := os.environ.get(FILE_VARIABLE)) else None
        self._mid_line = False
        self._writing = threading.RLock()

    def write(self, line: str) -> None:
        with self._writing:
            with suppress(OSError):
                self._rotate()
            rest = b"\n" * self._mid_line + line.encode(errors="replace")
            try:
                while rest:
                    written = os.write(_STDERR, rest)
                    self._mid_line, rest = not rest[:written].endswith(b"\n"), rest[written:]
                self.lost = 0
            except OSError:
                self.lost += 1

    def flush(self) -> None:
        """Nothing is buffered."""

    def _rotate(self) -> None:
        if self._path is None or (ours := os.fstat(_STDERR)).st_size < ROTATE_BYTES:
            return
        # snapshotd and its page server share a file. One renames it, and the other only follows.
        fcntl.lockf(_STDERR, fcntl.LOCK_EX)
        try:
            with suppress(FileNotFoundError):
                if os.path.samestat(ours, self._path.stat()):
                    self._path.replace(previous(self._path))
        finally:
            fcntl.lockf(_STDERR, fcntl.LOCK_UN)
        with open(open_log(self._path), "wb") as fresh:
            for number in (_STDOUT, _STDERR):
                os.dup2(fresh.fileno(), number)
