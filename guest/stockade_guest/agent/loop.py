"""The agent's event loop: epoll and callbacks, at a fraction of asyncio's cost in an emulated guest."""

import heapq
import itertools
import os
import select
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable

READ, WRITE, EDGE = select.EPOLLIN, select.EPOLLOUT, select.EPOLLET

Callback = Callable[[], None]


class Loop:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._handlers: dict[int, Callback] = {}
        self._deadlines: list[tuple[float, int]] = []
        self._timers: dict[int, Callback] = {}
        self._timer_ids = itertools.count(1)
        self._soon: deque[Callback] = deque()
        self._on_child: Callback | None = None
        self._wake_reader, self._wake_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch(self._wake_reader, READ, self._woken)

    def watch(self, fd: int, events: int, handler: Callback) -> None:
        if fd in self._handlers:
            self._epoll.modify(fd, events)
        else:
            self._epoll.register(fd, events)
        self._handlers[fd] = handler

    def unwatch(self, fd: int) -> None:
        if self._handlers.pop(fd, None):
            self._epoll.unregister(fd)

    def close(self, fd: int) -> None:
        self.unwatch(fd)
        os.close(fd)

    def soon(self, callback: Callback) -> None:
        """Runs the callback before the loop next sleeps."""
        self._soon.append(callback)

    def later(self, seconds: float, callback: Callback) -> int:
        timer = next(self._timer_ids)
        self._timers[timer] = callback
        heapq.heappush(self._deadlines, (time.monotonic() + seconds, timer))
        return timer

    def cancel(self, timer: int) -> None:
        if self._timers.pop(timer, None) and len(self._deadlines) > 2 * len(self._timers) + 64:
            self._deadlines = sorted(entry for entry in self._deadlines if entry[1] in self._timers)

    def in_thread(self, work: Callable[[], Callback]) -> None:
        """Runs slow work aside, then on the loop the callback that it returns."""

        def run() -> None:
            self._soon.append(work())
            os.write(self._wake_writer, b"\0")

        threading.Thread(target=run, daemon=True).start()

    def on_child_exit(self, callback: Callback) -> None:
        self._on_child = callback
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wake_writer, warn_on_full_buffer=False)

    def run(self) -> None:
        while True:
            try:
                self._turn()
            except Exception:  # The kernel panics if process 1 ends, so one failure must not end it.
                traceback.print_exc()

    def _turn(self) -> None:
        while self._soon:
            self._soon.popleft()()
        wait = -1.0
        if self._deadlines:
            wait = min(self._deadlines[0][0] - time.monotonic(), 3600.0)
            if wait <= 0:
                wait = 0
                if due := self._timers.pop(heapq.heappop(self._deadlines)[1], None):
                    self._soon.append(due)
        for fd, _ in self._epoll.poll(wait, 64):
            if handler := self._handlers.get(fd):
                try:
                    handler()
                except BlockingIOError:
                    continue  # An earlier handler closed the descriptor, and its number was used again.
                except Exception:  # The other descriptors may be edge-triggered: they must still be served.
                    traceback.print_exc()

    def _woken(self) -> None:
        os.read(self._wake_reader, 4096)
        if self._on_child:
            self._on_child()
