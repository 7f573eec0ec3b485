"""`stockade create`, `ttl`, `outcome` and `rm`."""

from typing import Annotated

import typer

from stockade import Client, NotFound
from stockade.cli import options
from stockade.cli.output import Json, note, print_json, print_record, print_table, progress


def create(
    template: options.Template = "base",
    cpu: Annotated[int | None, typer.Option(help="vCPUs. By default, the template's.")] = None,
    memory_mb: Annotated[int | None, typer.Option(help="Memory. By default, the template's.")] = None,
    disk_mb: Annotated[int | None, typer.Option(help="Writable disk. By default, the template's.")] = None,
    ttl: options.Ttl = None,
    idle: Annotated[int | None, typer.Option(min=1, help="Seconds without use after which it ends.")] = None,
    hibernate: Annotated[bool, typer.Option(help="Hibernate, not destroy, when idle or expired.")] = False,
    persistent: Annotated[bool, typer.Option(help="No deadline. Needs the org's permission.")] = False,
    from_snapshot: Annotated[str | None, typer.Option(metavar="ID", help="Start from a snapshot.")] = None,
    volume: Annotated[
        list[str] | None, typer.Option(metavar="NAME[:PATH][:ro]", help="A volume to attach.")
    ] = None,
    env: options.Env = None,
    metadata: options.Metadata = None,
    policy: options.Policy = None,
    allow: options.Allow = None,
    as_json: Json = False,
) -> None:
    """Start a sandbox and print its id."""
    with Client() as client, progress("Starting a sandbox"):
        sandbox = client.sandboxes.create(
            template,
            cpu=cpu,
            memory_mb=memory_mb,
            disk_mb=disk_mb,
            ttl_seconds=ttl,
            idle_seconds=idle,
            on_expiry="hibernate" if hibernate else None,
            on_idle="hibernate" if hibernate else None,
            persistent=persistent or None,
            from_snapshot=from_snapshot,
            volumes=[options.volume(text) for text in volume or ()] or None,
            env=options.pairs(env, "--env") or None,
            metadata=options.pairs(metadata, "--metadata") or None,
            egress=options.egress(policy, allow),
        )
    if as_json:
        print_json(sandbox.info)
    else:
        print(sandbox.id)


def ttl(
    sandbox_id: options.SandboxId,
    seconds: Annotated[int, typer.Argument(min=1, help="Counted from now.")],
    as_json: Json = False,
) -> None:
    """Move a sandbox's deadline."""
    with Client() as client:
        print_record(client.sandboxes.get(sandbox_id).set_ttl(seconds), ("id", "expires_at"), as_json)


def outcome(sandbox_id: options.SandboxId, as_json: Json = False) -> None:
    """Say how a sandbox ended, and which destinations it was denied and why."""
    with Client() as client:
        found = client.sandboxes.outcome(sandbox_id)
    print_record(found, ("status", "ended_at", "end_reason", "ending", "cause"), as_json)
    if as_json:
        return
    print()
    if found.denials:
        print_table(
            found.denials, ("destination", "port", "protocol", "attempts", "last_at", "why", "command")
        )
    else:
        print("The log has no denial for it.")
    if found.truncated:
        note("It has earlier denials too. `stockade audit events` has them all.")


def rm(
    sandbox_ids: Annotated[list[str], typer.Argument(metavar="ID...", help="The sandboxes.")],
    keep_snapshots: Annotated[bool, typer.Option(help="Keep the snapshots taken of them.")] = False,
    forks: Annotated[bool, typer.Option(help="Destroy their forks too.")] = False,
    as_json: Json = False,
) -> None:
    """Delete sandboxes and their snapshots, and print the id of each deletion's receipt."""
    deleted = []
    with Client() as client:
        for sandbox_id in sandbox_ids:
            try:
                receipt = client.sandboxes.get(sandbox_id).delete(keep_snapshots=keep_snapshots, forks=forks)
                deleted.append({"id": sandbox_id, "deletion_id": receipt})
            except NotFound as error:
                note(f"stockade: {sandbox_id}: {error.message}")
    if deleted or as_json:
        print_table(deleted, ("id", "deletion_id"), as_json)
    raise typer.Exit(0 if len(deleted) == len(sandbox_ids) else 1)
