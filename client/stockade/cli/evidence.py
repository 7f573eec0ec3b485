"""`stockade evidence`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from stockade import Client
from stockade.cli import poam
from stockade.cli.output import Json, note, print_json, print_table, printable, progress
from stockade.cli.window import From, To

EXCEPTIONS_SHOWN = 3

app = typer.Typer(
    help="Evaluate the controls and write evidence packs. The window is the last 30 days by default."
)
Platform = Annotated[bool, typer.Option("--platform", help="Every org together. Needs an operator's key.")]
app.add_typer(poam.app, name="poam")
app.command()(poam.access)


def _show(assessment: dict[str, Any]) -> None:
    print(
        printable(f"{assessment['scope']}, from {assessment['from']} up to {assessment['to']}\n", keep="\n")
    )
    rows = [
        row | {"period_covered": f"{row['coverage']['percent']:g}%"}
        for row in assessment["controls"]
        if "coverage" in row
    ]
    print_table(
        rows or assessment["controls"],
        ("id", "result", *["period_covered"] * bool(rows), "population", "exception_count"),
    )
    if late := assessment.get("late_records", {}).get("count"):
        print(f"\nRecords of the period that arrived after it ended: {late:,}")
    for control in assessment["controls"]:
        if control["exceptions"]:
            print(f"\n{control['id']}:")
        for exception in control["exceptions"][:EXCEPTIONS_SHOWN]:
            print(printable(f"  {exception['culprit']} {exception['reason']}"))
        if control["exception_count"] > EXCEPTIONS_SHOWN:
            print(f"  and {control['exception_count'] - EXCEPTIONS_SHOWN:,} more")
        for remedy in control.get("remediation", [])[:EXCEPTIONS_SHOWN]:
            print(
                printable(f"  after the period: {remedy['event']} of {remedy['resource']} at {remedy['at']}")
            )


@app.command()
def controls(start: From = None, end: To = None, platform: Platform = False, as_json: Json = False) -> None:
    """Evaluate each control. Exits 1 if any fails, or lacks records of the window."""
    with Client(operator=platform) as client, progress("Reading the log"):
        assessment = client.evidence.assessment(start, end)
    if as_json:
        print_json(assessment)
    else:
        _show(assessment)
    raise typer.Exit(any(control["result"] in ("fail", "incomplete") for control in assessment["controls"]))


@app.command()
def pack(
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new or empty directory.")],
    start: From = None,
    end: To = None,
    month: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="Fetch the pack filed for a month.")
    ] = None,
    sample_size: Annotated[int | None, typer.Option("-n", help="Executions to trace; 25 by default.")] = None,
    seed: Annotated[str | None, typer.Option(help="Chooses the sample.")] = None,
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    """Write a signed, self-contained evidence pack."""
    if month and (start or end or sample_size or seed):
        raise typer.BadParameter("A filed pack's window and sample are fixed.", param_hint="--month")
    with Client(operator=platform) as client, progress("Making the pack"):
        if month:
            client.evidence.filed_pack(month, out)
        else:
            client.evidence.pack(out, start, end, sample_size=sample_size, seed=seed)
    assessment = json.loads((out / "assessment.json").read_bytes())
    if as_json:
        results = {control["id"]: control["result"] for control in assessment["controls"]}
        print_json({"directory": out, "from": assessment["from"], "to": assessment["to"], "results": results})
    else:
        _show(assessment)
        note(f"\nOpen {out / 'index.html'}. To check the pack: stockade audit verify {out}")


@app.command()
def ls(platform: Platform = False, as_json: Json = False) -> None:
    """List the packs that were filed unasked, one for each month."""
    with Client(operator=platform) as client:
        print_table(client.evidence.filed(), ("month", "filed_at", "size_bytes"), as_json)
