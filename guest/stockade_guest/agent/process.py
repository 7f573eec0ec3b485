"""One command, from its start to its exit. It belongs to the agent and outlives any connection."""

import os
import resource
import signal
import time
from collections.abc import Callable
from functools import partial

from stockade_guest.agent import wire
from stockade_guest.agent.inlet import Inlet
from stockade_guest.agent.loop import READ, Loop
from stockade_guest.agent.oom import OomKills
from stockade_guest.agent.output import Output
from stockade_guest.agent.session import Stream
from stockade_guest.agent.spawn import Child
from stockade_guest.agent.wire import Json

TIMED_OUT_EXIT_CODE = 124
_INPUT_ALLOWANCE = 4 << 20
_READ_BYTES = 1 << 16
_LAST_READS = 16
_LINGER_SECONDS = 0.25
"""How long after an exit its output may go on, when something that it started still holds the pipe."""


class Process:
    def __init__(
        self, loop: Loop, process_id: str, child: Child, command: Json, kill_tree: Callable[[], None]
    ) -> None:
        self.id = process_id
        self.pid = child.pid
        self.command = command
        self.started_at = time.time()
        self.exit: Json | None = None
        self.output = Output(loop, self._resume)
        self.input = Inlet(loop, child.input, _INPUT_ALLOWANCE) if child.input >= 0 else None
        self.terminal = next((fd for fd, kind in child.outputs.items() if kind == wire.TERMINAL), -1)
        self.waiters: set[Stream] = set()
        self._loop = loop
        self._kill_tree = kill_tree
        self._pipes = child.outputs
        self._began = time.monotonic()
        self._reaped: Json | None = None
        self._timer = 0
        self._timed_out = False
        self._paused = True
        self._resume()

    def limit(self, seconds: float) -> None:
        self._timer = self._loop.later(seconds, self._time_out)

    def signal(self, number: int) -> None:
        if self._reaped is not None:
            return
        if number == signal.SIGKILL:
            self._kill_tree()
        os.killpg(self.pid, number)

    def reaped(self, status: int, usage: resource.struct_rusage, oom_kills: OomKills) -> None:
        self._loop.cancel(self._timer)
        killed_by = os.WTERMSIG(status) if os.WIFSIGNALED(status) else 0
        code = 128 + killed_by if killed_by else os.WEXITSTATUS(status)
        self._reaped = {
            "exit_code": TIMED_OUT_EXIT_CODE if self._timed_out else code,
            "signal": killed_by,
            "timed_out": self._timed_out,
            "out_of_memory": code == 128 + signal.SIGKILL
            and oom_kills.explain(self.pid, through_a_shell=not killed_by),
            "duration_ms": int((time.monotonic() - self._began) * 1000),
            "cpu_ms": int((usage.ru_utime + usage.ru_stime) * 1000),
            "peak_memory_bytes": usage.ru_maxrss * 1024,
        }
        self._drain()
        if self._pipes:
            self._timer = self._loop.later(_LINGER_SECONDS, self._finish)
        else:
            self._finish()

    def _time_out(self) -> None:
        self._timed_out = True
        self.signal(signal.SIGKILL)

    def _resume(self) -> None:
        if self._paused:
            self._paused = False
            for fd in self._pipes:
                self._loop.watch(fd, READ, partial(self._readable, fd))

    def _readable(self, fd: int) -> None:
        self._read(fd)
        if self.exit is not None:
            return
        if not self._pipes and self._reaped is not None:
            self._finish()
        elif self.output.is_full:
            self._paused = True
            for pipe in self._pipes:
                self._loop.unwatch(pipe)

    def _read(self, fd: int) -> bool:
        try:
            data = os.read(fd, _READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""  # How a terminal says that nobody has it open.
        if not data:
            del self._pipes[fd]
            self._loop.close(fd)
            self.terminal = -1
        elif self.exit is None:
            self.output.append(self._pipes[fd], data)
        return bool(data)

    def _drain(self) -> None:
        for fd in list(self._pipes):
            for _ in range(_LAST_READS):
                if not self._read(fd):
                    break

    def _finish(self) -> None:
        assert self._reaped is not None
        self._loop.cancel(self._timer)
        self._drain()
        self.exit = self._reaped
        if self.input:
            self.input.abandon()
        # What it left running keeps its pipes, which are read and discarded: closing them would kill it.
        self._resume()
        self.output.conclude(self.exit)
        for waiter in list(self.waiters):
            waiter.finish(self.exit)
