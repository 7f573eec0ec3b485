"""`stockade audit retention`, `rotate-keys`, `record-…`, `hold` and `webhook`."""

from pathlib import Path
from typing import Annotated

import typer

import stockade
from stockade.cli.audit_checking import Platform, usable
from stockade.cli.output import Json, note, print_json, print_record, print_table, printable
from stockade_evidence.entry import parse_object
from stockade_evidence.textfiles import read_text

HOLD_COLUMNS = ("id", "resource_id", "placed_by", "created_at", "reason")
WEBHOOK_COLUMNS = ("id", "destination", "events", "format", "backlog", "failures", "last_error")

Org = Annotated[str | None, typer.Option(help="For an operator: the org whose log it is.")]
Id = Annotated[str, typer.Argument(metavar="ID")]

holds = typer.Typer(help="Stop events from expiring. Needs a key with the admin scope.")
webhooks = typer.Typer(help="Send events to a SIEM or a pager. Needs a key with the admin scope.")


def retention(platform: Platform = False, as_json: Json = False) -> None:
    """Show how long each class of event is kept, and the holds in force."""
    with stockade.Client(operator=platform) as client:
        found = client.audit.retention()
    if as_json:
        print_json(found)
        return
    print_table(
        [{"class": name, "days": f"{days:g}"} for name, days in found.days.items()], ("class", "days")
    )
    if found.holds:
        print()
        print_table(found.holds, HOLD_COLUMNS)


def rotate_keys(as_json: Json = False) -> None:
    """Replace the signing keys of every log. Needs an operator's key."""
    with stockade.Client(operator=True) as client:
        head = client.audit.rotate_keys()
    if as_json:
        print_json(head)
    else:
        print("\n".join(map(printable, head.keys)))


def record_change(
    result: Annotated[Path, typer.Argument(metavar="FILE", help="From `stockade gate --json` or `--log`.")],
    as_json: Json = False,
) -> None:
    """Record the gate's results for the change-management control. Needs an operator's key."""
    with usable("FILE"):
        text = read_text(result)
        results = [parse_object(each) for each in ([text] if text.startswith("{\n") else text.splitlines())]
    with stockade.Client(operator=True) as client:
        rows = [
            {"commit": each.get("head"), "event_id": client.audit.record_change(each)} for each in results
        ]
    print_table(rows, ("commit", "event_id"), as_json)


def record_protection(
    exported: Annotated[
        Path, typer.Argument(metavar="FILE", help="From `gh api repos/OWNER/REPO/branches/main/protection`.")
    ],
    as_json: Json = False,
) -> None:
    """Record how the deployed branch is protected. Needs an operator's key."""
    with usable("FILE"):
        document = parse_object(read_text(exported))
    with stockade.Client(operator=True) as client:
        print_record({"event_id": client.audit.record_branch_protection(document)}, ("event_id",), as_json)


@holds.command("place")
def place_hold(
    reason: Annotated[str, typer.Option(help="Why. It stays in the log for good.")],
    resource: Annotated[
        str | None, typer.Option(metavar="ID", help="Hold only this resource's events.")
    ] = None,
    org: Org = None,
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    """Hold the whole log, or the events of one resource."""
    with stockade.Client(operator=platform or bool(org)) as client:
        print_record(client.audit.place_hold(reason, resource=resource, org=org), HOLD_COLUMNS, as_json)


@holds.command("ls")
def list_holds(org: Org = None, platform: Platform = False, as_json: Json = False) -> None:
    """List the holds in force."""
    with stockade.Client(operator=platform or bool(org)) as client:
        print_table(client.audit.holds(org=org), HOLD_COLUMNS, as_json)


@holds.command("release")
def release_hold(id: Id, org: Org = None, platform: Platform = False) -> None:
    """Let what a hold covered expire again."""
    with stockade.Client(operator=platform or bool(org)) as client:
        client.audit.release_hold(id, org=org)


@webhooks.command("add")
def add_webhook(
    url: str,
    event: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A name, or 'alert.*'.")] = None,
    ocsf: Annotated[bool, typer.Option("--ocsf", help="Send OCSF.")] = False,
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    """Send the events that are stored from now on, and print the secret that signs them."""
    with stockade.Client(operator=platform) as client:
        made = client.audit.create_webhook(url, events=event or (), format="ocsf" if ocsf else "stockade")
    print_record(made, ("id", "destination", "events", "format", "secret"), as_json)
    note("Store the secret now: it is not shown again.")


@webhooks.command("ls")
def list_webhooks(platform: Platform = False, as_json: Json = False) -> None:
    """List webhooks, and how their deliveries are going."""
    with stockade.Client(operator=platform) as client:
        print_table(client.audit.webhooks(), WEBHOOK_COLUMNS, as_json)


@webhooks.command("rm")
def remove_webhook(id: Id, platform: Platform = False) -> None:
    """Stop sending."""
    with stockade.Client(operator=platform) as client:
        client.audit.delete_webhook(id)
