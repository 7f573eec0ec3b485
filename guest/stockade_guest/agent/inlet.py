"""Writes to a pipe, terminal or socket that may not be ready, without holding up the agent."""

import os
from collections import deque
from collections.abc import Callable

from stockade_guest.agent.loop import WRITE, Callback, Loop


class Inlet:
    """Owns its descriptor. What cannot be written because the reader has gone is dropped."""

    def __init__(self, loop: Loop, fd: int, allowance: int, before_close: Callback | None = None) -> None:
        self.is_open = True
        self._loop = loop
        self._fd = fd
        self._allowance = allowance
        self._before_close = before_close
        self._pending = bytearray()
        self._waiting: deque[Callback] = deque()

    def write(self, data: bytes, on_room: Callable[[], None]) -> None:
        """Calls `on_room` once no more than the allowance is waiting to be written."""
        if self._fd >= 0:
            self._pending += data
        self._waiting.append(on_room)
        self._flush()

    def end(self) -> None:
        """Closes once all is written."""
        self.is_open = False
        self._flush()

    def abandon(self) -> None:
        self._pending.clear()
        self.end()

    def _flush(self) -> None:
        try:
            while self._pending:
                del self._pending[: os.write(self._fd, self._pending)]
        except BlockingIOError:
            self._loop.watch(self._fd, WRITE, self._flush)
        except OSError:
            self._pending.clear()
            self.is_open = False
        if not self._pending and self._fd >= 0:
            self._loop.unwatch(self._fd)
            if not self.is_open:
                if self._before_close:
                    self._before_close()
                os.close(self._fd)
                self._fd = -1
        while self._waiting and len(self._pending) <= self._allowance:
            self._waiting.popleft()()
