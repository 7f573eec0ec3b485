"""`stockade ls`. People run it often, so it does without the models, which are slow to import."""

from datetime import datetime
from typing import Annotated

import typer

from stockade import Client
from stockade.cli import options
from stockade.cli.output import Json, print_json, print_table

COLUMNS = ("id", "template", "status", "created_at", "expires_at")
TIMES = ("created_at", "expires_at", "ended_at")


def ls(
    status: Annotated[list[str] | None, typer.Option(help="Only these, such as running or ended.")] = None,
    everything: Annotated[bool, typer.Option("--all", "-a", help="Those that have ended too.")] = False,
    template: Annotated[str | None, typer.Option("--template", "-t", help="Only from this template.")] = None,
    metadata: options.Metadata = None,
    as_json: Json = False,
) -> None:
    """List sandboxes, oldest first."""
    options.pairs(metadata, "--metadata")
    status = status or (["all"] if everything else None)
    with Client() as client:
        params = {"status": status, "template": template, "metadata": metadata}
        rows = client.transport.json("GET", "/v1/sandboxes", params=params)
    if as_json:
        print_json(rows)
        return
    for row in rows:
        row.update({name: datetime.fromisoformat(row[name]) for name in TIMES if row.get(name)})
    endings = ("ended_at", "end_reason") if any(row.get("ended_at") for row in rows) else ()
    print_table(rows, (*COLUMNS, *endings, "metadata"))
