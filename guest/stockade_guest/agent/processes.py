"""The operations on processes, and the table of those that run or have lately ended."""

import os
import signal
from collections.abc import Callable

from stockade_guest.agent import failures, spawn
from stockade_guest.agent.defaults import Defaults
from stockade_guest.agent.failures import Failure
from stockade_guest.agent.loop import Loop
from stockade_guest.agent.oom import OomKills
from stockade_guest.agent.process import Process
from stockade_guest.agent.session import Operation, Stream
from stockade_guest.agent.trees import Trees
from stockade_guest.agent.wire import Json

MAX_RUNNING = 256
_KEPT_EXITED = 128
_KEPT_EXITED_BYTES = 8 << 20


def _shortened(command: Json) -> Json:
    """What a listing shows of a command that is too long to repeat."""
    kept = {name: value for name, value in command.items() if name != "env"}
    if kept.get("argv"):
        return kept | {"argv": [*(word[:256] for word in kept["argv"][:16]), "..."]}
    return kept | {"shell": kept["shell"][:4096] + "..."}


class Processes:
    def __init__(self, loop: Loop, defaults: Defaults, trees: Trees, oom_kills: OomKills) -> None:
        self.trees = trees
        self.oom_kills = oom_kills
        self.other_children: dict[int, Callable[[int], None]] = {}
        """Who hears the wait status of a child that is not a command."""
        self._loop = loop
        self._defaults = defaults
        self._table: dict[str, Process] = {}
        self._running: dict[int, Process] = {}
        self._exited: dict[bool, list[Process]] = {False: [], True: []}
        self._background: set[str] = set()
        loop.on_child_exit(self._reap)

    def operations(self) -> dict[str, Operation]:
        return {
            "exec": self._exec,
            "attach": self._attach,
            "wait": self._wait,
            "processes": self._list,
            "input": self._input,
            "signal": self._signal,
            "resize": self._resize,
        }

    def _exec(self, stream: Stream, request: Json) -> Json | None:
        if len(self._running) >= MAX_RUNNING:
            raise Failure(failures.EXHAUSTED, f"{MAX_RUNNING} commands are running in this sandbox already")
        command = request["command"]
        account = self._defaults.account(command)
        cwd = self._defaults.resolve(command.get("cwd", ""), account)
        env = self._defaults.environment(account, command.get("env", {}))
        argv = spawn.in_pieces(command.get("argv") or spawn.shell_argv(command["shell"]))
        launch = spawn.Launch(argv, account, cwd, env)
        tree = self.trees.claim()
        if "terminal" in command:
            env.setdefault("TERM", "xterm-256color")
            child = spawn.with_terminal(launch, command["terminal"])
        else:
            child = spawn.with_pipes(launch, wants_input=request.get("input", False))
        if request.get("is_long"):
            command = _shortened(command)
        process = Process(self._loop, request["id"], child, command, lambda: self.trees.kill(tree))
        self._table[process.id] = self._running[process.pid] = process
        if request.get("timeout_ms"):
            process.limit(request["timeout_ms"] / 1000)
        stream.message({"id": process.id, "pid": process.pid, "offset": 0})
        if request.get("background"):
            self._background.add(process.id)
            return {}
        process.output.follow(stream, 0)
        return None

    def _attach(self, stream: Stream, request: Json) -> None:
        process = self._find(request)
        offset = process.output.end if request.get("only_new_output") else request["offset"]
        stream.message({"id": process.id, "pid": process.pid, "offset": offset})
        process.output.follow(stream, offset)

    def _wait(self, stream: Stream, request: Json) -> Json | None:
        process = self._find(request)
        if process.exit is None:
            process.waiters.add(stream)
            stream.on_close = lambda: process.waiters.discard(stream)
        return process.exit

    def _list(self, stream: Stream, request: Json) -> None:
        listed = [each for each in self._table.values() if each.exit is None or request["include_exited"]]
        stream.pour(
            {
                "id": process.id,
                "pid": process.pid,
                "command": process.command,
                "started_at": {"seconds": int(process.started_at)},
                "exit": process.exit,
            }
            for process in listed
        )

    def _input(self, stream: Stream, request: Json) -> None:
        process = self._find_running(request)
        inlet = process.input
        if inlet is None or not inlet.is_open:
            if request["bytes"]:
                raise Failure(failures.CONFLICT, f"the input of process {process.pid} is closed")
            stream.finish({})
            return

        def end() -> None:
            # A terminal has no end of input but its end-of-file character.
            at_terminal = request["close"] and "terminal" in process.command
            inlet.write(b"\x04" if at_terminal else b"", lambda: stream.finish({}))
            if request["close"] and not at_terminal:
                inlet.end()

        stream.on_data = lambda data: inlet.write(data, lambda: stream.consumed(data))
        stream.on_end = end

    def _signal(self, stream: Stream, request: Json) -> Json | None:
        process = self._find_running(request)
        process.signal(request["signal"])
        if request["signal"] == signal.SIGKILL:
            return self._wait(stream, {"process": {"id": process.id}})
        return {}

    def _resize(self, stream: Stream, request: Json) -> Json:
        process = self._find_running(request)
        if process.terminal < 0:
            raise Failure(failures.CONFLICT, f"process {process.pid} has no terminal")
        spawn.resize(process.terminal, request["size"])
        return {}

    def _find(self, request: Json) -> Process:
        ((key, wanted),) = request["process"].items()
        if key == "id":
            found = self._table.get(wanted)
        else:
            matches = [
                process
                for process in self._table.values()
                if (process.pid if key == "pid" else process.command.get("tag")) == wanted
            ]
            found = max(matches, key=lambda each: (each.exit is None, each.started_at), default=None)
        if found is None:
            raise Failure(failures.NOT_FOUND, f"process with {key} {wanted} not found")
        return found

    def _find_running(self, request: Json) -> Process:
        process = self._find(request)
        if process.exit is not None:
            raise Failure(failures.NOT_FOUND, f"process with pid {process.pid} not found: it has exited")
        return process

    def _reap(self) -> None:
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            if process := self._running.pop(pid, None):
                process.reaped(status, usage, self.oom_kills)
                self._retire(process)
            elif listener := self.other_children.pop(pid, None):
                listener(status)

    def _retire(self, process: Process) -> None:
        """Background commands are kept apart, so that a burst of ordinary ones cannot push them out."""
        kept = self._exited[process.id in self._background]
        self._background.discard(process.id)
        kept.append(process)
        weight = sum(each.output.weight for each in kept)
        while len(kept) > _KEPT_EXITED or (weight > _KEPT_EXITED_BYTES and len(kept) > 1):
            oldest = kept.pop(0)
            weight -= oldest.output.weight
            del self._table[oldest.id]
