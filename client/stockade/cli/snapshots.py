"""`stockade snapshot`, `fork`, `pause`, `resume`, `hibernate` and `wake`."""

from collections.abc import Callable
from typing import Annotated

import typer

from stockade import Client, Sandbox
from stockade.cli import options
from stockade.cli.output import Json, print_json, print_record, print_table, progress
from stockade.models import SandboxInfo

COLUMNS = ("id", "name", "sandbox_id", "template", "size_bytes", "created_at", "expires_at")
KeepMemory = Annotated[bool, typer.Option(help="Without its memory, a sandbox boots from its disk.")]
app = typer.Typer(help="Save, list and delete snapshots. `stockade create --from-snapshot` starts one.")


@app.command()
def create(
    sandbox_id: options.SandboxId,
    name: Annotated[str | None, typer.Option(help="A name to know it by.")] = None,
    keep_memory: KeepMemory = True,
    as_json: Json = False,
) -> None:
    """Save a sandbox's memory and disk. The sandbox keeps running."""
    with Client() as client, progress("Saving"):
        snapshot = client.sandboxes.get(sandbox_id).snapshot(name, keep_memory=keep_memory)
    print_record(snapshot, COLUMNS, as_json)


@app.command()
def ls(
    sandbox: Annotated[str | None, typer.Option(metavar="ID", help="Only this sandbox's.")] = None,
    as_json: Json = False,
) -> None:
    """List snapshots."""
    with Client() as client:
        print_table(client.snapshots.list(sandbox_id=sandbox), COLUMNS, as_json)


@app.command()
def rm(snapshot_id: Annotated[str, typer.Argument(metavar="ID")], as_json: Json = False) -> None:
    """Delete a snapshot, and print the id of the deletion's receipt."""
    with Client() as client:
        deleted = {"id": snapshot_id, "deletion_id": client.snapshots.delete(snapshot_id)}
    print_record(deleted, tuple(deleted), as_json)


def fork(
    sandbox_id: options.SandboxId,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many copies.")] = 1,
    ttl: options.Ttl = None,
    as_json: Json = False,
) -> None:
    """Copy a running sandbox, and print the id of each copy."""
    with Client() as client, progress("Forking"):
        children = client.sandboxes.get(sandbox_id).fork(count, ttl_seconds=ttl)
    if as_json:
        print_json([child.info for child in children])
    else:
        print(*(child.id for child in children), sep="\n")


def _transition(step: Callable[[Sandbox], SandboxInfo], doing: str, summary: str) -> Callable[..., None]:
    def command(sandbox_id: options.SandboxId, as_json: Json = False) -> None:
        with Client() as client, progress(doing):
            info = step(client.sandboxes.get(sandbox_id))
        print_record(info, ("id", "status"), as_json)

    command.__doc__ = summary
    return command


pause = _transition(Sandbox.pause, "Pausing", "Stop a sandbox's processors. Its deadline still holds.")
resume = _transition(Sandbox.resume, "Resuming", "Let a paused sandbox go on.")


def hibernate(sandbox_id: options.SandboxId, keep_memory: KeepMemory = True, as_json: Json = False) -> None:
    """Move a sandbox to sealed storage until its next use."""
    with Client() as client, progress("Hibernating"):
        info = client.sandboxes.get(sandbox_id).hibernate(keep_memory=keep_memory)
    print_record(info, ("id", "status"), as_json)


def wake(sandbox_id: options.SandboxId, keep_memory: KeepMemory = True, as_json: Json = False) -> None:
    """Bring a hibernated sandbox back."""
    with Client() as client, progress("Waking"):
        info = client.sandboxes.get(sandbox_id).wake(keep_memory=keep_memory)
    print_record(info, ("id", "status", *(["memory_lost"] if info.memory_lost else [])), as_json)
