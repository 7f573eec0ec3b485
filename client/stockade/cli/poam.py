"""`stockade evidence poam` and `access`."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

import typer

from stockade import Client
from stockade.cli.output import Json, note, print_json, print_record, print_table, progress
from stockade.cli.window import From, To, end_of, start_of

app = typer.Typer(
    help="List the plan of action (POA&M), edit it and decide deviations. Changes need the admin scope.",
    invoke_without_command=True,
)

Platform = Annotated[bool, typer.Option("--platform", help="The whole platform's. Needs an operator's key.")]
By = Annotated[str, typer.Option("--by", metavar="NAME", help="Your name. It stays in the log for good.")]
Reason = Annotated[str, typer.Option(help="Why. It stays in the log for good.")]
DeviationId = Annotated[str, typer.Argument(metavar="ID", help="The deviation.")]
DEVIATION_COLUMNS = ("id", "item", "kind", "state", "requested_by", "approved_by", "expires_at")


class Status(StrEnum):
    OPEN = "open"
    IN_PROGRESS = "in-progress"
    VENDOR_DEPENDENCY = "vendor-dependency"
    AWAITING_VERIFICATION = "awaiting-verification"


class Kind(StrEnum):
    FALSE_POSITIVE = "false-positive"
    OPERATIONAL_REQUIREMENT = "operational-requirement"
    RISK_ADJUSTMENT = "risk-adjustment"


def _plan(start: datetime | None, end: datetime | None, platform: bool) -> dict[str, Any]:
    with Client(operator=platform) as client, progress("Reading the log"):
        return client.evidence.poam(start, end)


@app.callback()
def _list_by_default(
    context: typer.Context,
    start: From = None,
    end: To = None,
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    if context.invoked_subcommand is None:
        ls(start, end, platform, as_json)
    elif start or end or platform or as_json:
        raise typer.BadParameter(f"Put the options after `{context.invoked_subcommand}`.")


@app.command()
def ls(start: From = None, end: To = None, platform: Platform = False, as_json: Json = False) -> None:
    """List each finding and failed control, the most urgent first. This is the default."""
    plan = _plan(start, end, platform)
    if as_json:
        print_json(plan)
        return
    rows = [
        item
        | {"severity": item["adjusted_severity"] or item["severity"]}
        | {"first_seen": item["first_seen"][:10], "due": item["due_at"][:10]}
        for item in plan["items"]
    ]
    print_table(rows, ("id", "severity", "first_seen", "due", "overdue", "status", "owner", "title"))
    if more := plan["findings_not_listed"]:
        note(f"Scans counted {more:,} more findings. `stockade template findings` lists them.")


@app.command()
def edit(
    ids: Annotated[list[str], typer.Argument(metavar="ITEM...", help="Such as C-egress.")],
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Who will see to it.")] = None,
    status: Annotated[Status | None, typer.Option(help="Only records close an item.")] = None,
    plan: Annotated[str | None, typer.Option(help="What will be done.")] = None,
    planned: Annotated[
        datetime | None, typer.Option(metavar="DATE", parser=start_of, help="By when. It moves no due date.")
    ] = None,
    platform: Platform = False,
) -> None:
    """Record who owns some items, and what is planned."""
    with Client(operator=platform) as client, progress("Reading the log"):
        client.evidence.edit_poam(ids, owner=owner, status=status, plan=plan, planned_at=planned)


@app.command()
def request(
    item: Annotated[str, typer.Argument(metavar="ITEM")],
    kind: Annotated[Kind, typer.Option(help="Which kind of deviation.")],
    by: By,
    reason: Reason,
    expires: Annotated[
        datetime, typer.Option(metavar="DATE", parser=end_of, help="Its last day, within a year.")
    ],
    severity: Annotated[str | None, typer.Option(help="For a risk adjustment: high, medium or low.")] = None,
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    """Ask for a deviation. It has no effect until someone else approves it."""
    with Client(operator=platform) as client, progress("Reading the log"):
        made = client.evidence.request_deviation(
            item, kind, by=by, reason=reason, expires_at=expires, adjusted_severity=severity
        )
    print_record(made, DEVIATION_COLUMNS, as_json)


def _add_decision(command: str, decision: str, summary: str) -> None:
    @app.command(command, help=summary)
    def decide(
        deviation: DeviationId, by: By, reason: Reason = "", platform: Platform = False, as_json: Json = False
    ) -> None:
        with Client(operator=platform) as client:
            made = client.evidence.decide_deviation(deviation, decision, by=by, reason=reason)
        print_record(made, DEVIATION_COLUMNS, as_json)


_add_decision("approve", "approved", "Approve a deviation. A control that failed still fails.")
_add_decision("reject", "rejected", "Refuse a deviation that was asked for.")
_add_decision("withdraw", "withdrawn", "End a deviation, or the request for one.")


@app.command()
def deviations(start: From = None, end: To = None, platform: Platform = False, as_json: Json = False) -> None:
    """List the deviations, and who asked for and approved each."""
    print_table(_plan(start, end, platform)["deviations"], DEVIATION_COLUMNS, as_json)


def access(start: From = None, end: To = None, platform: Platform = False, as_json: Json = False) -> None:
    """List every key, person, operator and workload, with its scopes, grants, maker and last use."""
    with Client(operator=platform) as client, progress("Reading the log"):
        rows = client.evidence.access_review(start, end)
    columns = (
        "id",
        "kind",
        "name",
        *["org"] * platform,
        "scopes",
        "grants",
        "owner",
        "created_by",
        "last_used_at",
        "status",
        "notes",
    )
    print_table(rows, columns, as_json)
