"""`stockade volume`, `stockade deletion`, `stockade encryption` and `stockade org terminate`."""

from typing import Annotated

import typer

from stockade import Client
from stockade.cli.options import SandboxId
from stockade.cli.output import Json, note, print_json, print_record, print_table, progress
from stockade.resources.storage import EncryptionInfo, Receipt, RootRotation, Volume

VOLUME_COLUMNS = ("name", "id", "size_mb", "stored_bytes", "stored_at", "epoch", "attached_to", "created_at")
RECEIPT_FIELDS = (
    "id",
    "status",
    "deleted",
    "created_at",
    "completed_at",
    "recoverable_until",
    "living_forks",
    "kept_snapshots",
    "waiting_for",
)

VolumeName = Annotated[str, typer.Argument(metavar="NAME", help="The volume's name or id.")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait until the deletion is complete.")]
AsOperator = Annotated[bool, typer.Option("--operator", help="As an operator, for a terminated org.")]

volumes = typer.Typer(help="Manage disks that outlive sandboxes.")
deletions = typer.Typer(help="Read the receipts of deletions.")
encryption = typer.Typer(help="Manage the keys under which content rests. Needs the admin scope.")


def _print_volumes(found: list[Volume], as_json: bool) -> None:
    def holders(volume: Volume) -> list[str]:
        return [f"{a.sandbox_id}({'ro' if a.read_only else 'rw'})" for a in volume.attachments]

    print_table(
        found if as_json else [dict(v) | {"attached_to": holders(v)} for v in found], VOLUME_COLUMNS, as_json
    )


def _print_volume(volume: Volume, as_json: bool) -> None:
    if as_json:
        print_json(volume)
    else:
        _print_volumes([volume], as_json)


@volumes.command("create")
def create_volume(
    name: str, size_mb: Annotated[int, typer.Option(help="Its size in MiB.")] = 1024, as_json: Json = False
) -> None:
    """Make an empty ext4 volume."""
    with Client() as client:
        _print_volume(client.volumes.create(name, size_mb), as_json)


@volumes.command("ls")
def list_volumes(as_json: Json = False) -> None:
    """List volumes, and who has each."""
    with Client() as client:
        _print_volumes(client.volumes.list(), as_json)


@volumes.command("attach")
def attach_volume(
    name: VolumeName,
    sandbox_id: SandboxId,
    mount: Annotated[str | None, typer.Option(help="Where to mount it. By default /mnt/NAME.")] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Share it with other readers.")] = False,
    as_json: Json = False,
) -> None:
    """Mount a volume in a sandbox."""
    with Client() as client, progress("Attaching"):
        volume = client.volumes.attach(
            name, sandbox_id, mount_path=mount or f"/mnt/{name}", read_only=read_only
        )
    _print_volume(volume, as_json)


@volumes.command("detach")
def detach_volume(
    name: VolumeName,
    sandbox_id: SandboxId,
    force: Annotated[
        bool, typer.Option("--force", help="Give up what was written, if the host is gone.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Take a volume from a sandbox, and store what was written."""
    with Client() as client, progress("Detaching"):
        volume = client.volumes.detach(name, sandbox_id, force=force)
    _print_volume(volume, as_json)


@volumes.command("rm")
def delete_volume(name: VolumeName, wait: Wait = False, as_json: Json = False) -> None:
    """Delete a volume, and print the receipt."""
    with Client() as client:
        show_receipt(client, client.volumes.delete(name), wait, as_json)


def _described(receipt: Receipt) -> dict[str, object]:
    return dict(receipt) | {"deleted": f"{receipt.resource.type} {receipt.resource.id}"}


def show_receipt(client: Client, deletion_id: str, wait: bool, as_json: bool) -> None:
    with progress("Deleting"):
        receipt = (client.deletions.wait if wait else client.deletions.get)(deletion_id)
    print_record(receipt if as_json else _described(receipt), RECEIPT_FIELDS, as_json)
    if not as_json:
        print()
        print_table(receipt.artifacts, ("type", "of", "id", "removed_at", "how"))


@deletions.command("show")
def show_deletion(
    id: Annotated[str, typer.Argument(metavar="ID", help="The receipt's id, or that of what was deleted.")],
    wait: Wait = False,
    operator: AsOperator = False,
    as_json: Json = False,
) -> None:
    """Print a receipt: each artifact, with when and how it went."""
    with Client(operator=operator) as client:
        of_resource = client.deletions.list(resource=id)
        show_receipt(client, of_resource[-1].id if of_resource else id, wait, as_json)


@deletions.command("ls")
def list_deletions(
    pending: Annotated[bool, typer.Option("--pending", help="Only those that are not complete.")] = False,
    operator: AsOperator = False,
    as_json: Json = False,
) -> None:
    """List deletions, oldest first."""
    with Client(operator=operator) as client:
        found = client.deletions.list(status="pending" if pending else None)
    print_table(found if as_json else map(_described, found), (*RECEIPT_FIELDS[:5], "waiting_for"), as_json)


def terminate_org(
    org: Annotated[str, typer.Argument(help="Its id or slug.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    wait: Wait = False,
    as_json: Json = False,
) -> None:
    """Destroy an org's key and delete all its content. Its audit log stays."""
    if not yes:
        typer.confirm(f"Delete all that {org} has? This cannot be undone.", abort=True, err=True)
    with Client(operator=True) as client:
        show_receipt(client, client.deletions.terminate_org(org).id, wait, as_json)


@encryption.command("show")
def show_encryption(as_json: Json = False) -> None:
    """Show the org's key and its root."""
    with Client() as client:
        print_record(client.encryption.get(), list(EncryptionInfo.model_fields), as_json)


@encryption.command("use-kms-key")
def use_kms_key(
    key: Annotated[str, typer.Argument(help="Its ARN, id or alias.")], as_json: Json = False
) -> None:
    """Put the org's content under a KMS key of its own."""
    with Client() as client:
        print_record(client.encryption.use_kms_key(key), list(EncryptionInfo.model_fields), as_json)
    note("While that key is disabled, nothing of the org can be sealed or opened.")


@encryption.command("use-platform-key")
def use_platform_key(as_json: Json = False) -> None:
    """Put the org's content back under the platform's root key."""
    with Client() as client:
        print_record(client.encryption.use_platform_key(), list(EncryptionInfo.model_fields), as_json)


@encryption.command("rotate")
def rotate(as_json: Json = False) -> None:
    """Replace the org's key."""
    with Client() as client:
        print_record(client.encryption.rotate(), list(EncryptionInfo.model_fields), as_json)


@encryption.command("rotate-root")
def rotate_root(as_json: Json = False) -> None:
    """As an operator, re-wrap every org's key under a new root key."""
    with Client(operator=True) as client:
        result = client.encryption.rotate_root()
    print_record(result, list(RootRotation.model_fields), as_json)
    if result.root_kind == "file":
        note("The root key file has changed: back it up again. Older database backups need the older file.")
