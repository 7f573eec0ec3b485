"""`stockade org` and `stockade key`."""

from typing import Annotated

import typer

from stockade import Client
from stockade.cli import storage
from stockade.cli.output import Json, note, print_record, print_table

ORG_COLUMNS = (
    "id",
    "slug",
    "name",
    "max_ttl_seconds",
    "max_sandboxes",
    "max_vcpus",
    "max_memory_mb",
    "max_disk_mb",
    "max_stored_mb",
    "allow_persistent",
    "requests_per_second",
    "region",
)
KEY_COLUMNS = ("id", "prefix", "name", "scopes", "person_id", "backer_id", "expires_at", "revoked_at")
SHOWN_ONCE = "Store the key now: it is not shown again."

MaxTtl = Annotated[int | None, typer.Option("--max-ttl", help="The longest TTL, in seconds.")]
MaxSandboxes = Annotated[int | None, typer.Option(help="The most sandboxes alive at once.")]
MaxVcpus = Annotated[int | None, typer.Option(help="The most vCPUs of its running sandboxes together.")]
MaxMemory = Annotated[int | None, typer.Option(help="The most memory of its running sandboxes together.")]
MaxDisk = Annotated[int | None, typer.Option(help="The most that its disks and volumes can hold.")]
MaxStored = Annotated[int | None, typer.Option(help="The most in snapshots, volumes, images and backups.")]
AllowPersistent = Annotated[bool | None, typer.Option(help="Whether a sandbox may have no deadline.")]
Rate = Annotated[float | None, typer.Option(help="The most requests a second, over all gateways.")]
Region = Annotated[str | None, typer.Option(help="Start its sandboxes only there. Empty for anywhere.")]

orgs = typer.Typer(
    help="Manage orgs. Needs an operator's key, in STOCKADE_OPERATOR_KEY or this install's own."
)
keys = typer.Typer(help="Manage an org's API keys. Needs a key with the admin scope.")


@orgs.command("create")
def create_org(
    name: str,
    max_ttl: MaxTtl = None,
    max_sandboxes: MaxSandboxes = None,
    max_vcpus: MaxVcpus = None,
    max_memory_mb: MaxMemory = None,
    max_disk_mb: MaxDisk = None,
    max_stored_mb: MaxStored = None,
    allow_persistent: AllowPersistent = None,
    rate: Rate = None,
    region: Region = None,
    as_json: Json = False,
) -> None:
    """Make an org, and print its first key."""
    with Client(operator=True) as client:
        org = client.orgs.create(
            name,
            max_ttl_seconds=max_ttl,
            max_sandboxes=max_sandboxes,
            max_vcpus=max_vcpus,
            max_memory_mb=max_memory_mb,
            max_disk_mb=max_disk_mb,
            max_stored_mb=max_stored_mb,
            allow_persistent=allow_persistent,
            requests_per_second=rate,
            region=region,
        )
    print_record(org, ("id", "slug", "name", "api_key"), as_json)
    note(SHOWN_ONCE)
    note("It acts under your name until the tenant trades it for their own with `stockade key claim`.")


@orgs.command("ls")
def list_orgs(as_json: Json = False) -> None:
    """List orgs."""
    with Client(operator=True) as client:
        print_table(client.orgs.list(), ORG_COLUMNS, as_json)


@orgs.command("update")
def update_org(
    org: Annotated[str, typer.Argument(help="Its id or slug.")],
    max_ttl: MaxTtl = None,
    max_sandboxes: MaxSandboxes = None,
    max_vcpus: MaxVcpus = None,
    max_memory_mb: MaxMemory = None,
    max_disk_mb: MaxDisk = None,
    max_stored_mb: MaxStored = None,
    allow_persistent: AllowPersistent = None,
    rate: Rate = None,
    region: Region = None,
    as_json: Json = False,
) -> None:
    """Change an org's limits."""
    with Client(operator=True) as client:
        updated = client.orgs.update(
            org,
            max_ttl_seconds=max_ttl,
            max_sandboxes=max_sandboxes,
            max_vcpus=max_vcpus,
            max_memory_mb=max_memory_mb,
            max_disk_mb=max_disk_mb,
            max_stored_mb=max_stored_mb,
            allow_persistent=allow_persistent,
            requests_per_second=rate,
            region=region,
        )
    print_record(updated, ORG_COLUMNS, as_json)


@orgs.command("usage")
def show_usage(
    org: Annotated[str | None, typer.Argument(help="As an operator. By default, your key's org.")] = None,
    as_json: Json = False,
) -> None:
    """Show what an org uses, against its limits."""
    with Client(operator=org is not None) as client:
        usage = client.orgs.usage(org)
    rows = [{"resource": name, **use} for name, use in usage.model_dump().items()]
    print_table(rows, ("resource", "used", "limit"), as_json)


orgs.command("terminate")(storage.terminate_org)


@keys.command("create")
def create_key(
    name: str,
    scope: Annotated[list[str] | None, typer.Option(help="sandboxes (the default), audit or admin.")] = None,
    expires_in_days: Annotated[float | None, typer.Option(help="Without this it never expires.")] = None,
    org: Annotated[str | None, typer.Option(help="As an operator, make it for this org.")] = None,
    as_json: Json = False,
) -> None:
    """Make a key and print it."""
    scopes = [part.strip() for value in scope or ["sandboxes"] for part in value.split(",")]
    with Client(operator=org is not None) as client:
        key = client.keys.create(name, scopes=scopes, expires_in_days=expires_in_days, org=org)
    print_record(key, ("id", "name", "scopes", "expires_at", "api_key"), as_json)
    note(SHOWN_ONCE)


@keys.command("claim")
def claim_key(
    name: Annotated[str, typer.Argument(help="The new key's.")] = "owner", as_json: Json = False
) -> None:
    """Trade the key that an operator gave you for your own. It and all other keys of operators end."""
    with Client() as client:
        key = client.keys.claim(name)
    print_record(key, ("id", "name", "scopes", "api_key"), as_json)
    note(SHOWN_ONCE)


@keys.command("ls")
def list_keys(as_json: Json = False) -> None:
    """List keys. The keys themselves are not stored, so they are not shown."""
    with Client() as client:
        print_table(client.keys.list(), KEY_COLUMNS, as_json)


@keys.command("revoke")
def revoke_key(key: Annotated[str, typer.Argument(help="Its id or prefix.")], as_json: Json = False) -> None:
    """Stop a key from working."""
    with Client() as client:
        client.keys.revoke(key)
    print_record({"revoked": key}, ("revoked",), as_json)
