"""`stockade code`: a sandbox's interpreters, from a shell."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from stockade import Client
from stockade.cli import options
from stockade.cli.output import Json, note, print_json, print_table

app = typer.Typer(no_args_is_help=True, help="Run code in an interpreter that keeps its state.")

Context = Annotated[str, typer.Argument(help="A context's id, or python, bash or javascript.")]


@app.command()
def run(
    sandbox_id: options.SandboxId,
    code: Annotated[str, typer.Argument(help="The code, or - to read it from standard input.")],
    context: Annotated[
        str, typer.Option("--context", "-c", help="An id, or python, bash or javascript.")
    ] = "python",
    images: Annotated[
        Path | None, typer.Option(file_okay=False, exists=True, help="Save images here.")
    ] = None,
    env: options.Env = None,
    timeout: options.Timeout = None,
    as_json: Json = False,
) -> None:
    """Run code, print its output and its value, and end with its exit code."""
    with Client() as client:
        execution = client.sandboxes.get(sandbox_id).run_code(
            sys.stdin.read() if code == "-" else code,
            context=context,
            env=options.pairs(env, "--env"),
            timeout=timeout,
            on_stdout=None if as_json else lambda text: print(text, end="", flush=True),
            on_stderr=None if as_json else lambda text: print(text, end="", flush=True, file=sys.stderr),
        )
    for number, result in enumerate(execution.results, 1):
        if result.png and images:
            path = images / f"{execution.execution_count}-{number}.png"
            path.write_bytes(result.png)
            note(f"Saved {path}")
        elif not as_json:
            print(result.text)
    if as_json:
        print_json(execution)
    elif error := execution.error:
        told = error.name in error.traceback
        print(error.traceback.rstrip() if told else f"{error.name}: {error.value}", file=sys.stderr)
    raise typer.Exit(execution.exit_code & 0xFF)


@app.command()
def create(
    sandbox_id: options.SandboxId,
    language: Annotated[str, typer.Option(help="python, bash or javascript.")] = "python",
    cwd: Annotated[str | None, typer.Option(help="Where it starts.")] = None,
    as_json: Json = False,
) -> None:
    """Start a context with state of its own, and print its id."""
    with Client() as client:
        context = client.sandboxes.get(sandbox_id).contexts.create(language, cwd=cwd)
    if as_json:
        print_json(context)
    else:
        print(context.id)


@app.command("ls")
def list_contexts(sandbox_id: options.SandboxId, as_json: Json = False) -> None:
    """List a sandbox's contexts."""
    with Client() as client:
        contexts = client.sandboxes.get(sandbox_id).contexts.list()
    print_table(contexts, ["id", "language", "cwd"], as_json)


@app.command()
def restart(sandbox_id: options.SandboxId, context: Context = "python") -> None:
    """Forget a context's state."""
    with Client() as client:
        client.sandboxes.get(sandbox_id).contexts.restart(context)


@app.command("rm")
def remove(sandbox_id: options.SandboxId, context: Context) -> None:
    """End a context and all that it started."""
    with Client() as client:
        client.sandboxes.get(sandbox_id).contexts.remove(context)
