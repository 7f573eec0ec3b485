"""IPython's shell, with its results, errors and shell commands sent the way that a context reports them."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import types
import warnings
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

_KEPT_RESULTS = 20
"""`Out` keeps each alive, and a guest has little memory."""


class _Formatter(DisplayFormatter):
    def format(self, value: Any, *_: object, **__: object) -> tuple[dict[str, Any], dict[str, Any]]:
        shows_itself = self.ipython_display_formatter(value)
        return {} if shows_itself else self.parent.context.formats_of(value), {}


class _Results(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, formats: dict[str, Any], *_: object) -> None:
        self.shell.context.publish(formats, is_main=True)

    def log_output(self, *_: object) -> None:
        pass

    def cull_cache(self) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            super().cull_cache()


class _Displays(DisplayPublisher):
    def publish(self, data: dict[str, Any], *_: object, **__: object) -> None:
        self.shell.context.publish(data, is_main=False)

    def clear_output(self, *_: object, **__: object) -> None:
        pass


class _Shell(InteractiveShell):
    context: Any = None
    failure: BaseException | None = None

    def run(self, code: str) -> None:
        self.failure = None
        result = self.run_cell(code, store_history=True)
        # Magics such as %run show an error without raising it.
        for failure in (result.error_before_exec, result.error_in_exec, self.failure):
            if failure is not None:
                raise failure

    def reset(self, *arguments: object, **options: object) -> None:
        super().reset(*arguments, **options)
        self.user_ns.update(vars(types.ModuleType("__main__")))  # multiprocessing needs `__spec__`.

    def init_display_formatter(self) -> None:
        self.display_formatter = _Formatter(parent=self)

    def showtraceback(self, *_: object, **__: object) -> None:
        self.failure = sys.exc_info()[1]

    showsyntaxerror = showindentationerror = showtraceback

    def system(self, command: str) -> None:
        """Unlike IPython's own, it keeps the two streams apart and lets an interrupt end the cell."""
        sys.stdout.flush()
        line = self.var_expand(command, depth=1)
        self.user_ns["_exit_code"] = subprocess.run(line, shell=True, check=False).returncode
        self.context.note_installs()

    def ask_exit(self) -> None:
        raise SystemExit

    def enable_gui(self, gui: str | None = None) -> None:
        pass

    def enable_matplotlib(self, gui: str | None = None) -> tuple[str, str]:
        """Figures are results already."""
        return "inline", "agg"

    def _tee(self, channel: str) -> contextlib.AbstractContextManager[None]:
        """IPython would keep a copy of all output."""
        return contextlib.nullcontext()

    def _format_exception_for_storage(self, *_: object, **__: object) -> dict[str, Any]:
        """And would spend long on a traceback that nobody reads."""
        return {}


def start(context: Any) -> Any:
    """`context` has the module `main`, and `publish`, `formats_of`, `wait_for` and `note_installs`."""
    warnings.filterwarnings("ignore", "To exit: use")
    shell = _Shell.instance(
        # The history's database has a thread and a file, which every copy of the sandbox would share.
        config=Config(HistoryManager={"enabled": False}),
        user_module=context.main,
        displayhook_class=_Results,
        display_pub_class=_Displays,
        loop_runner=context.wait_for,
        cache_size=_KEPT_RESULTS,
        display_page=True,
        colors="nocolor",
    )
    shell.context = context
    return shell
