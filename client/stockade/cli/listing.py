"""`stockade ls`. People run it often, so it does without the models, which are slow to import."""

from datetime import datetime
from typing import Annotated

import typer

from stockade import Client
from stockade.cli import options
from stockade.cli.output import Json, print_json, print_table

COLUMNS = ("id", "template", "status", "created_at", "expires_at", "metadata")


def ls(
    status: Annotated[list[str] | None, typer.Option(help="Only these, such as running or deleted.")] = None,
    template: Annotated[str | None, typer.Option("--template", "-t", help="Only from this template.")] = None,
    metadata: options.Metadata = None,
    as_json: Json = False,
) -> None:
    """List sandboxes, oldest first."""
    options.pairs(metadata, "--metadata")
    with Client() as client:
        params = {"status": status, "template": template, "metadata": metadata}
        rows = client.transport.json("GET", "/v1/sandboxes", params=params)
    if as_json:
        print_json(rows)
        return
    for row in rows:
        row.update({name: datetime.fromisoformat(row[name]) for name in COLUMNS[3:5] if row.get(name)})
    print_table(rows, COLUMNS)
