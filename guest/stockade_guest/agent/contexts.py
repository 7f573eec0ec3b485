"""Code contexts: interpreters that keep their state from one run to the next."""

import os
from collections import deque
from collections.abc import Callable

from stockade_guest.agent import failures, languages
from stockade_guest.agent.defaults import Defaults
from stockade_guest.agent.failures import Failure
from stockade_guest.agent.kernel import Kernel, Run
from stockade_guest.agent.languages import Language
from stockade_guest.agent.loop import Loop
from stockade_guest.agent.processes import Processes
from stockade_guest.agent.session import Operation, Stream
from stockade_guest.agent.wire import Json

MAX_CONTEXTS = 32


class _Context:
    def __init__(self, name: str, language: Language, cwd: str, launch: Callable[[Language], Kernel]) -> None:
        self.description = {"id": name, "language": language.name, "cwd": cwd}
        self._language = language
        self._launch = launch
        self._queue: deque[Run] = deque()
        self._start()

    def run(self, stream: Stream, request: Json) -> None:
        if not self._kernel.is_alive:
            self._start()
        self._count += 1
        run = Run(
            stream,
            {"code": request["code"], "env": request["env"], "count": self._count},
            request["timeout_ms"],
        )
        self._queue.append(run)
        stream.message({"context_id": self.description["id"], "execution_count": self._count})
        self._advance()

    def restart(self) -> None:
        self.stop("restarted")
        self._start()

    def stop(self, why: str) -> None:
        self._kernel.on_idle = lambda: None
        self._kernel.kill()
        self._fail_waiting(Failure(failures.CONFLICT, f"the context was {why} before this code ran"))

    def _start(self) -> None:
        self._kernel = self._launch(self._language)
        self._kernel.on_idle = self._advance
        self._is_fresh = True
        self._count = 0

    def _advance(self) -> None:
        kernel = self._kernel
        while self._queue and not self._queue[0].stream.is_open:
            self._queue.popleft()
        if not self._queue:
            return
        if kernel.is_ready:
            run = self._queue.popleft()
            if self._is_fresh:
                run.request["cwd"], self._is_fresh = self.description["cwd"], False
            kernel.begin(run)
        elif not kernel.is_alive:
            said = kernel.last_words.decode(errors="replace").strip()
            what = "ended before this code ran" if kernel.has_started else f"did not start: {said}"
            self._fail_waiting(Failure(failures.CONFLICT, f"the {self._language.name} interpreter {what}"))

    def _fail_waiting(self, failure: Failure) -> None:
        while self._queue:
            self._queue.popleft().stream.fail(failure)


class Contexts:
    def __init__(self, loop: Loop, defaults: Defaults, processes: Processes) -> None:
        self._loop = loop
        self._defaults = defaults
        self._processes = processes
        self._contexts: dict[str, _Context] = {}
        self._warm: Kernel | None = None
        """A Python that was baked with its libraries loaded. The first Python context takes it."""

    def operations(self) -> dict[str, Operation]:
        return {
            "context.warm": self._warm_up,
            "context.run": self._run,
            "context.create": self._create,
            "context.list": self._list,
            "context.restart": self._restart,
            "context.remove": self._remove,
        }

    def _warm_up(self, stream: Stream, request: Json) -> None:
        warming = Language("python", [*languages.PYTHON.argv, "--warm"], languages.PYTHON.encode)
        kernel = self._warm = Kernel(self._loop, self._defaults, self._processes, warming)

        def report() -> None:
            if kernel.is_ready:
                stream.finish({})
            else:
                said = kernel.last_words.decode(errors="replace")
                stream.fail(Failure(failures.CONFLICT, f"the Python interpreter did not start: {said}"))

        kernel.on_idle = report

    def _run(self, stream: Stream, request: Json) -> None:
        if request["context_id"]:
            context = self._find(request)
        else:
            language = languages.find(request["language"])
            context = self._contexts.get(language.name) or self._add(language.name, language, "")
        context.run(stream, request)

    def _create(self, stream: Stream, request: Json) -> Json:
        context = self._add(f"ctx_{os.urandom(8).hex()}", languages.find(request["language"]), request["cwd"])
        return {"context": context.description}

    def _list(self, stream: Stream, request: Json) -> Json:
        return {"contexts": [context.description for context in self._contexts.values()]}

    def _restart(self, stream: Stream, request: Json) -> Json:
        self._find(request).restart()
        return {}

    def _remove(self, stream: Stream, request: Json) -> Json:
        self._find(request).stop("removed")
        del self._contexts[request["context_id"]]
        return {}

    def _add(self, name: str, language: Language, cwd: str) -> _Context:
        if len(self._contexts) >= MAX_CONTEXTS:
            raise Failure(failures.EXHAUSTED, f"this sandbox has {MAX_CONTEXTS} contexts already: remove one")
        cwd = self._defaults.resolve(cwd, self._defaults.account({}))
        if not os.path.isdir(cwd):
            raise Failure(failures.INVALID, f"cwd {cwd!r} is not a directory")
        self._contexts[name] = _Context(name, language, cwd, self._launch)
        return self._contexts[name]

    def _launch(self, language: Language) -> Kernel:
        if language is languages.PYTHON and self._warm:
            kernel, self._warm = self._warm, None
            if kernel.is_alive:
                return kernel
        return Kernel(self._loop, self._defaults, self._processes, language)

    def _find(self, request: Json) -> _Context:
        if request["context_id"] not in self._contexts:
            raise Failure(failures.NOT_FOUND, f"context {request['context_id']} not found")
        return self._contexts[request["context_id"]]
