"""One running interpreter, and the run that it is busy with."""

import os
import signal
import socket
import time
from dataclasses import dataclass
from functools import partial

from stockade_guest.agent import spawn, wire
from stockade_guest.agent.defaults import Defaults
from stockade_guest.agent.inlet import Inlet
from stockade_guest.agent.languages import Language
from stockade_guest.agent.loop import READ, Callback, Loop
from stockade_guest.agent.process import TIMED_OUT_EXIT_CODE
from stockade_guest.agent.processes import Processes
from stockade_guest.agent.session import Stream
from stockade_guest.agent.wire import Json

_HEED_SECONDS = 10.0
"""How long interrupted code may go on before its interpreter is killed."""
_READ_BYTES = 1 << 16
_LAST_READS = 16


@dataclass(eq=False)
class Run:
    stream: Stream
    request: Json
    timeout_ms: int
    began: float = 0.0
    timed_out: bool = False
    offset: int = 0


class Kernel:
    def __init__(self, loop: Loop, defaults: Defaults, processes: Processes, language: Language) -> None:
        self.on_idle: Callback = lambda: None
        """Runs when it becomes ready for a run, and when it ends."""
        self.is_alive = True
        self.is_ready = False
        self.has_started = False
        self.last_words = b""
        """The end of what it wrote outside any run, which tells why it did not start."""
        self._loop = loop
        self._defaults = defaults
        self._processes = processes
        self._language = language
        self._hostname = socket.gethostname()
        self._run: Run | None = None
        self._timer = 0
        account = defaults.account({})
        launch = spawn.Launch(
            language.argv, account, defaults.directory(account), defaults.environment(account, {})
        )
        self._tree = processes.trees.claim()
        child = spawn.with_pipes(launch, wants_input=True, duplex=True)
        self._pid = child.pid
        self._requests = Inlet(loop, os.dup(child.input), 0)
        self._sources = {**child.outputs, child.input: wire.REPORTS}
        processes.other_children[child.pid] = self._ended
        self._paused = True
        self._resume()

    def begin(self, run: Run) -> None:
        self._run, self.is_ready, run.began = run, False, time.monotonic()
        if self._hostname != (hostname := socket.gethostname()):
            self._hostname = hostname
            run.request["reborn"] = self._defaults.env
        run.stream.on_credit = self._resume
        run.stream.on_close = partial(self._abandoned, run)
        if run.timeout_ms:
            self._timer = self._loop.later(run.timeout_ms / 1000, partial(self._time_out, run))
        self._requests.write(self._language.encode(run.request), lambda: None)

    def kill(self) -> None:
        self.is_ready = False
        self._processes.trees.kill(self._tree)

    def _abandoned(self, run: Run) -> None:
        if run is self._run:
            self._resume()
            if not run.stream.was_lost:  # A snapshot cuts the stream too, and must not stop the code.
                self._interrupt()

    def _time_out(self, run: Run) -> None:
        run.timed_out = True
        self._interrupt()

    def _interrupt(self) -> None:
        self._loop.cancel(self._timer)
        self._timer = self._loop.later(_HEED_SECONDS, self.kill)
        os.killpg(self._pid, signal.SIGINT)

    def _resume(self) -> None:
        if self._paused:
            self._paused = False
            for fd in self._sources:
                self._loop.watch(fd, READ, partial(self._readable, fd))

    def _readable(self, fd: int) -> None:
        self._read(fd)
        if self._run and self._run.stream.is_open and not self._run.stream.has_credit:
            self._paused = True
            for source in self._sources:
                self._loop.unwatch(source)

    def _read(self, fd: int) -> bool:
        """Without credit it reads on into the stream's backlog, so that a run's end is never held up."""
        try:
            data = os.read(fd, _READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            del self._sources[fd]
            self._loop.close(fd)
        elif self._sources[fd] != wire.REPORTS:
            self._forward(self._sources[fd], data)
        else:
            self._drain(wire.STDOUT, wire.STDERR)  # It wrote these first.
            reports, zero, _ = data.partition(b"\0")
            if reports:
                self._forward(wire.REPORTS, reports)
            if zero:
                self.is_ready = self.has_started = True
                self._conclude({})
        return bool(data)

    def _drain(self, *channels: int) -> None:
        for fd in [fd for fd, channel in self._sources.items() if channel in channels]:
            for _ in range(_LAST_READS):
                if fd not in self._sources or not self._read(fd):
                    break

    def _forward(self, channel: int, data: bytes) -> None:
        if run := self._run:
            run.stream.send(wire.OUTPUT.pack(channel, run.offset) + data)
            run.offset += 0 if channel == wire.REPORTS else len(data)
        else:
            self.last_words = (self.last_words + data)[-500:]

    def _conclude(self, facts: Json) -> None:
        self._loop.cancel(self._timer)
        run, self._run = self._run, None
        if run:
            if run.timed_out:
                facts.update(timed_out=True, exit_code=TIMED_OUT_EXIT_CODE)
            run.stream.finish({**facts, "duration_ms": int((time.monotonic() - run.began) * 1000)})
        self._resume()
        self._loop.soon(lambda: self.on_idle())

    def _ended(self, status: int) -> None:
        self._drain(wire.STDOUT, wire.STDERR, wire.REPORTS)
        self.is_alive = False
        self.kill()
        self._requests.abandon()
        for fd in self._sources:
            self._loop.close(fd)
        self._sources = {}
        code = os.waitstatus_to_exitcode(status)
        starved = code == -signal.SIGKILL and self._processes.oom_kills.explain(
            self._pid, through_a_shell=False
        )
        self._conclude(
            {"state_lost": True, "out_of_memory": starved, "exit_code": 128 - code if code < 0 else code}
        )
