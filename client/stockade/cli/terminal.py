"""`stockade shell`."""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated

import typer

from stockade import Client, StockadeError
from stockade.cli import options
from stockade.cli.running import forward_input, relay
from stockade.sync.processes import Process

SHELL = ("/bin/sh", "-c", "if command -v bash >/dev/null; then exec bash -l; else exec sh -l; fi")
SESSION_TTL_SECONDS = 3600


def shell(
    sandbox_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Without it, a new sandbox.")
    ] = None,
    template: options.Template = "base",
    ttl: options.Ttl = SESSION_TTL_SECONDS,
    user: options.User = None,
    policy: options.Policy = None,
    allow: options.Allow = None,
) -> None:
    """Open a terminal in a sandbox. One that is made for the session is deleted after it."""
    if sys.platform == "win32":
        raise StockadeError("`stockade shell` needs a Unix terminal. Use WSL, or `stockade exec`.")
    with Client() as client, ExitStack() as session:
        if sandbox_id:
            sandbox = client.sandboxes.get(sandbox_id)
        else:
            made = client.sandboxes.create(template, ttl_seconds=ttl, egress=options.egress(policy, allow))
            sandbox = session.enter_context(made)
        columns, rows = shutil.get_terminal_size()
        env = {"TERM": os.environ.get("TERM", "xterm")}
        process = sandbox.start(SHELL, pty=(columns, rows), user=user, env=env)
        signal.signal(signal.SIGWINCH, lambda *_: threading.Thread(target=_resize, args=[process]).start())
        with _raw_terminal(), process.output() as output:
            threading.Thread(target=forward_input, args=[process], daemon=True).start()
            ended = relay(output)
    raise typer.Exit(ended.exit_code)


def _resize(process: Process) -> None:
    with suppress(StockadeError):
        process.resize(*shutil.get_terminal_size())


@contextmanager
def _raw_terminal() -> Iterator[None]:
    if not sys.stdin.isatty():
        yield
        return
    import termios
    import tty

    saved = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)
