"""`stockade run` and `stockade exec`. Both end with the exit code of the command in the guest."""

import math
import re
import shlex
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from stockade import Client, Sandbox, StockadeError
from stockade.cli import options
from stockade.cli.output import Json, note, print_json, progress
from stockade.commands import Command, CommandOptions
from stockade.models import Exit
from stockade.sync.processes import OutputStream, Process
from stockade.text import WINDOWS, decode_text, encoding_of

INTERPRETERS = {
    ".py": "python",
    ".sh": "bash",
    ".bash": "bash",
    ".js": "node",
    ".mjs": "node",
    ".cjs": "node",
}
_OWN_BYTES = re.compile(rb"\A(.*\n)?[ \t]*#.*coding[:=]|\0")
TIMED_OUT = 124
TTL_MARGIN_SECONDS = 60

Stdin = Annotated[bool, typer.Option("--stdin", "-i", help="Pass this process's input on to the command.")]


def run(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A program.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGUMENT...]")] = None,
    template: options.Template = "base",
    ttl: options.Ttl = None,
    timeout: options.Timeout = None,
    env: options.Env = None,
    metadata: options.Metadata = None,
    policy: options.Policy = None,
    allow: options.Allow = None,
    stdin: Stdin = False,
    as_json: Json = False,
) -> None:
    """Run a Python, shell or JavaScript file, or any with a #! line, in a new sandbox, then delete that."""
    source, interpreter = program(file)
    settings = CommandOptions(env=options.pairs(env, "--env"), timeout=timeout)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that the sandbox is deleted.
    with Client() as client:
        with progress("Starting a sandbox"):
            sandbox = client.sandboxes.create(
                template,
                ttl_seconds=ttl or (math.ceil(timeout) + TTL_MARGIN_SECONDS if timeout else None),
                metadata=options.pairs(metadata, "--metadata") or None,
                egress=options.egress(policy, allow),
            )
        with sandbox:
            sandbox.files.write(f"./{file.name}", source, mode=0o755)
            command = f'exec {interpreter} "$HOME"/{shlex.quote(file.name)} {shlex.join(arguments or [])}'
            _finish(sandbox, command, settings, stdin, as_json)


def program(file: Path) -> tuple[bytes, str]:
    """The file as Linux can run it, whichever editor saved it, and the interpreter that it needs."""
    source = file.read_bytes()
    if source.startswith(b"\x7fELF"):
        return source, ""
    # A program that names its own encoding, or carries an archive, must keep its bytes.
    if encoding_of(source) != WINDOWS or not _OWN_BYTES.search(source):
        with suppress(ValueError):
            source = decode_text(source).encode()
    if source.count(b"\r\n") == source.count(b"\n"):
        source = source.replace(b"\r\n", b"\n")
    if source.startswith(b"#!"):
        return source, ""
    if interpreter := INTERPRETERS.get(file.suffix.lower()):
        return source, interpreter
    endings = ", ".join(INTERPRETERS)
    raise StockadeError(f"Cannot tell how to run {file}. Give it a #! line, or end its name in {endings}.")


def exec_command(
    sandbox_id: options.SandboxId,
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="One word goes to the shell.")
    ],
    env: options.Env = None,
    cwd: options.Cwd = None,
    user: options.User = None,
    timeout: options.Timeout = None,
    stdin: Stdin = False,
    detach: Annotated[
        bool, typer.Option("--detach", "-d", help="Print the process's id and return.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run a command in a sandbox. Exits with its code, 124 after a timeout, or 125 if Stockade failed."""
    settings = CommandOptions(env=options.pairs(env, "--env"), cwd=cwd, user=user, timeout=timeout)
    # Through the shell, so that a missing program gives 127 as it does anywhere else.
    line = command[0] if len(command) == 1 else shlex.join(command)
    with Client() as client:
        sandbox = client.sandboxes.get(sandbox_id)
        if not detach:
            _finish(sandbox, line, settings, stdin, as_json)
        process = sandbox.start(line, **settings)
    if as_json:
        print_json(process.info)
    else:
        print(process.id)


def _finish(
    sandbox: Sandbox, command: Command, settings: CommandOptions, stdin: bool, as_json: bool
) -> NoReturn:
    if stdin:
        process = sandbox.start(command, keep_stdin_open=True, **settings)
        threading.Thread(target=forward_input, args=[process], daemon=True).start()
        try:
            with process.output() as output:
                ended = _show(sandbox, output, as_json)
        except KeyboardInterrupt:
            process.kill()
            raise
    else:
        with sandbox.stream(command, **settings) as output:
            ended = _show(sandbox, output, as_json)
    if ended.timed_out or (ended.oom_killed and ended.exit_code):
        note(f"stockade: the command {ended.summary}.")
    raise typer.Exit(TIMED_OUT if ended.timed_out else ended.exit_code)


def _show(sandbox: Sandbox, output: OutputStream, as_json: bool) -> Exit:
    if not as_json:
        return relay(output)
    result = output.result()
    facts = result.model_dump(exclude={"stdout_bytes", "stderr_bytes"})
    print_json({"sandbox_id": sandbox.id, "stdout": result.stdout, "stderr": result.stderr, **facts})
    return result


def relay(output: OutputStream) -> Exit:
    """Copy a command's output to ours, byte for byte."""
    for piece in output:
        if piece.skipped:
            note(f"stockade: {piece.skipped} bytes of output were dropped before they could be read.")
        target = sys.stdout.buffer if piece.stream == "stdout" else sys.stderr.buffer
        target.write(piece.data)
        target.flush()
    return output.result()


def forward_input(process: Process) -> None:
    # Unbuffered: a daemon thread that holds the lock of sys.stdin aborts the interpreter at exit.
    with open(0, "rb", buffering=0, closefd=False) as source, suppress(StockadeError):
        while data := source.read(256 << 10):
            process.write(data)
        if process.info.pty:
            process.write(b"\x04")
        else:
            process.close_stdin()
