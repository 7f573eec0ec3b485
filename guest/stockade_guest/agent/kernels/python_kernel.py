"""The Python behind a code context. It is a script for the image's own interpreter, 3.9 or later."""

from __future__ import annotations

import base64
import builtins
import contextlib
import gc
import importlib
import importlib.machinery
import importlib.util
import io
import itertools
import json
import os
import re
import signal
import sys
import threading
import traceback
import types
from collections.abc import Iterator
from typing import Any

MAX_RESULT = 8 << 20
MAX_TEXT = 1 << 20
TABLE = "application/vnd.stockade.table+json"
CHART = "application/vnd.stockade.chart+json"
_RICH_METHODS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_pdf_": "application/pdf",
    "_repr_json_": "application/json",
    "_repr_javascript_": "application/javascript",
}
_OUR_FRAME = re.compile(rf"^{re.escape(os.path.dirname(__file__))}/|/IPython/core/")
_WARM_UP = """
import numpy, numpy.random, pandas, matplotlib.pyplot as plt
plt.plot([1, 2]); plt.title("warm")
pandas.DataFrame({"a": [1.5]})
"""


def _sibling(name: str) -> Any:
    """Loaded by its path, so that it takes no name from the user's own modules."""
    path = os.path.join(os.path.dirname(__file__), f"{name}.py")
    spec: Any = importlib.util.spec_from_file_location(f"_stockade_{name}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


charts, freshness, tables = map(_sibling, ("charts", "freshness", "tables"))
installs = freshness.Installs()


def formats_of(value: Any) -> dict[str, Any]:
    """A value in each form that it offers, by the conventions of Jupyter."""
    found: dict[str, Any] = {"text/plain": (value if isinstance(value, str) else repr(value))[:MAX_TEXT]}
    kinds = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(value).__mro__}
    for method, media_type in _RICH_METHODS.items():
        if hasattr(type(value), method):
            with contextlib.suppress(Exception):
                offered = getattr(value, method)()
                found[media_type] = offered[0] if isinstance(offered, tuple) else offered
    with contextlib.suppress(Exception):
        if hasattr(type(value), "_repr_mimebundle_"):
            bundle = value._repr_mimebundle_(include=None, exclude=None)
            found.update(bundle[0] if isinstance(bundle, tuple) else bundle)
        elif isinstance(value, (dict, list)):
            found["application/json"] = json.dumps(value, allow_nan=False)
    if kinds & {"pandas.DataFrame", "pandas.Series"}:
        with contextlib.suppress(Exception):
            found[TABLE] = tables.table_of(value)
    if "matplotlib.Figure" in kinds:
        image = io.BytesIO()
        value.savefig(image, format="png", bbox_inches="tight")
        with contextlib.suppress(Exception):
            if chart := charts.chart_of(value):
                found[CHART] = json.dumps(chart, allow_nan=False)
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(value)
        found["image/png"] = image.getvalue()
    return {media_type: form for media_type, form in found.items() if form is not None}


def _as_text(form: Any) -> str:
    if isinstance(form, bytes):
        return base64.b64encode(form).decode()
    return form if isinstance(form, str) else json.dumps(form, default=str)


def _start_shell(kernel: Kernel) -> Any:
    """IPython's, if the image has one that works."""
    with contextlib.suppress(Exception):
        if importlib.import_module("IPython").version_info >= (8,):
            return _sibling("ipython_shell").start(kernel)
    return _sibling("plain_shell").start(kernel)


class Kernel:
    def __init__(self, reports: io.BufferedIOBase) -> None:
        self._reports = reports
        self._lock = threading.RLock()
        self._interruptible = False
        self._reporting = False
        self._interrupt_waits = False
        self._event_loop: Any = None
        self.main = types.ModuleType("__main__")
        self.formats_of, self.note_installs = formats_of, installs.refresh
        self.shell = _start_shell(self)

    def on_interrupt(self, *_: object) -> None:
        if self._interruptible and self._reporting:
            self._interrupt_waits = True  # Or half a line would be left in the channel.
        elif self._interruptible:
            raise KeyboardInterrupt

    def display(self, *values: Any) -> None:
        for value in values:
            self.publish(formats_of(value), is_main=False)

    def show_figures(self, *_: object, **__: object) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            try:
                self.display(*map(pyplot.figure, pyplot.get_fignums()))
            finally:
                pyplot.close("all")

    def find_spec(self, name: str, *_: object) -> Any:
        """An import hook, which makes `pyplot.show` display its figures."""
        if name != "matplotlib.pyplot":
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, sys.modules["matplotlib"].__path__)
        load = spec.loader.exec_module

        def load_and_patch(module: Any) -> None:
            load(module)
            module.show = lambda *_, **__: self.show_figures()

        spec.loader.exec_module = load_and_patch
        return spec

    def run(self, request: dict[str, Any]) -> None:
        try:
            try:
                self._interruptible = True
                if "reborn" in request:
                    freshness.be_reborn(request["reborn"])
                    freshness.heed(request["reborn"])
                if "cwd" in request:
                    os.chdir(request["cwd"])
                installs.refresh()  # It may have installed or uploaded a module since.
                with _environment(request["env"]):
                    self.shell.run(request["code"].removeprefix("\ufeff"))
                    self.show_figures()
            finally:
                self._interruptible = False
        except BaseException as error:
            self._report({"error": _describe(error)})
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                with contextlib.suppress(Exception):
                    pyplot.close("all")

    def say_ready(self) -> None:
        self._write(b"\0")

    def wait_for(self, coroutine: Any) -> Any:
        self._event_loop = self._event_loop or importlib.import_module("asyncio").new_event_loop()
        task = self._event_loop.create_task(coroutine)
        try:
            return self._event_loop.run_until_complete(task)
        finally:
            if task.cancel():  # Or it would end in the middle of a later run.
                with contextlib.suppress(BaseException):
                    self._event_loop.run_until_complete(task)

    def publish(self, forms: dict[str, Any], *, is_main: bool) -> None:
        formats = {str(media_type): _as_text(form) for media_type, form in forms.items()}
        while len(json.dumps(formats)) > MAX_RESULT - 100:
            largest = max(formats, key=lambda media_type: len(formats[media_type]))
            del formats[largest]
            print(f"A result's {largest} form is left out: results are at most 8 MiB.", file=sys.stderr)
        self._report({"result": {"formats": formats, "is_main": is_main}})

    def _report(self, message: dict[str, Any]) -> None:
        self._write(json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n")

    def _write(self, data: bytes) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        with self._lock:
            self._reporting = True
            self._reports.write(data)
            self._reports.flush()
            self._reporting = False
        if self._interrupt_waits:
            self._interrupt_waits = False
            raise KeyboardInterrupt


@contextlib.contextmanager
def _environment(env: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in env}
    os.environ.update(env)
    freshness.heed(env)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        freshness.heed(env)


def _describe(error: BaseException) -> dict[str, str]:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not _OUR_FRAME.search(frame.filename)]
    try:
        value = str(error)
    except Exception:
        value = "<the exception cannot be printed>"
    trace = "".join(report.format())
    return {"name": type(error).__name__, "value": value[: 1 << 16], "traceback": trace[-(1 << 18) :]}


def _start_again(channel: int, env: dict[str, str], request: bytes) -> None:
    """Become a new interpreter, which begins with this request."""
    os.dup2(channel, 0)
    kept = os.memfd_create("request", 0)
    os.pwrite(kept, request, 0)
    with contextlib.suppress(OSError):
        os.execvpe("python3", ["python3", __file__, "--request", str(kept)], env)
    os.execve(sys.executable, [sys.executable, __file__, "--request", str(kept)], env)


def main() -> None:
    requests, reports = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(0), "wb")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
    sys.modules["_stockade_kernel"] = sys.modules["__main__"]  # Keeps this module alive once it is replaced.
    kernel, own_pid, warm = Kernel(reports), os.getpid(), "--warm" in sys.argv
    signal.signal(signal.SIGINT, kernel.on_interrupt)
    vars(builtins).setdefault("display", kernel.display)
    sys.meta_path[:] = [kernel, *sys.meta_path, installs]
    waiting, started_with, conditions = [], dict(os.environ), None
    if "--request" in sys.argv:
        with os.fdopen(int(sys.argv[-1]), "rb") as kept:
            waiting.append(kept.read())
    # Code runs in a module of its own that is called __main__, so that pickle finds its classes.
    sys.modules["__main__"] = kernel.main
    sys.path[0], sys.argv = "", [""]
    if warm:
        kernel.run({"code": _WARM_UP, "env": {}})
        kernel.shell.reset()
        gc.collect()
        gc.freeze()  # The collector writes to each object that it visits, which unshares its page.
        conditions = freshness.starting_conditions(started_with)
    if not waiting:
        kernel.say_ready()
    for line in itertools.chain(waiting, requests):
        request = json.loads(line)
        if conditions:
            env = {**started_with, **request.get("reborn", {})}
            with contextlib.suppress(OSError):
                os.chdir(request.get("cwd", "."))
            if conditions != freshness.starting_conditions(env):
                _start_again(requests.fileno(), env, line)
            conditions = None
        kernel.run(request)
        if os.getpid() != own_pid:
            os._exit(0)  # The code forked, and this is the child.
        kernel.say_ready()


if __name__ == "__main__":
    main()
