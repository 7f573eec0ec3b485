"""`stockade operator`."""

from typing import Annotated

import typer

from stockade import Client
from stockade.cli.identity import SHOWN_ONCE
from stockade.cli.output import Json, note, print_record, print_table

app = typer.Typer(help="Manage operators, and break glass. Needs an operator's key.")


@app.command()
def add(name: str, as_json: Json = False) -> None:
    """Name an operator, and print their key."""
    with Client(operator=True) as client:
        print_record(client.operators.add(name), ("id", "name", "api_key"), as_json)
    note(SHOWN_ONCE)


@app.command()
def ls(as_json: Json = False) -> None:
    """List operators."""
    with Client(operator=True) as client:
        print_table(client.operators.list(), ("id", "name", "created_at"), as_json)


@app.command()
def rm(name: str) -> None:
    """Remove an operator. Their key and their break-glass keys stop working."""
    with Client(operator=True) as client:
        client.operators.remove(name)


@app.command("break-glass")
def break_glass(
    org: Annotated[str, typer.Argument(help="Its id or slug.")],
    reason: Annotated[str, typer.Option(help="The org reads this in its own log.")],
    sandbox: Annotated[str | None, typer.Option(metavar="ID", help="Only this sandbox.")] = None,
    minutes: Annotated[float, typer.Option(min=0.1, max=240, help="How long the key works.")] = 15,
    as_json: Json = False,
) -> None:
    """Print a passing key to an org's sandboxes. Each use is recorded under your name."""
    with Client(operator=True) as client:
        key = client.operators.break_glass(org, reason, sandbox_id=sandbox, seconds=minutes * 60)
    print_record(key, ("id", "expires_at", "api_key"), as_json)
