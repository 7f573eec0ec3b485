"""`stockade grant`."""

from typing import Annotated

import typer

from stockade import Client
from stockade.cli.output import Json, note, print_table

COLUMNS = ("resource", "grantee", "grantee_name", "created_at")
_RESOURCE = "secret:NAME, database:ID or app:NAME."
_GRANTEE = "key:, person: or workload: and its name or id, or everyone."

Resource = Annotated[str, typer.Argument(help=_RESOURCE)]
Grantees = Annotated[list[str], typer.Argument(metavar="GRANTEE...", help=_GRANTEE)]

app = typer.Typer(help="Say who may use each secret, database and app.")


@app.command()
def add(resource: Resource, grantees: Grantees, as_json: Json = False) -> None:
    """Let keys, people or workloads use a secret, a database or an app."""
    with Client() as client:
        print_table([client.grants.add(resource, grantee) for grantee in grantees], COLUMNS, as_json)


@app.command()
def ls(
    resource: Annotated[str | None, typer.Argument(help=_RESOURCE)] = None,
    grantee: Annotated[str | None, typer.Option(help=_GRANTEE)] = None,
    as_json: Json = False,
) -> None:
    """List the org's grants or, without the scope admin or audit, your own."""
    with Client() as client:
        print_table(client.grants.list(resource, grantee), COLUMNS, as_json)


@app.command()
def rm(resource: Resource, grantees: Grantees, as_json: Json = False) -> None:
    """Remove grants. Sandboxes lose the secrets that they had by them, and their streams are cut."""
    with Client() as client:
        removed = [grant for grantee in grantees for grant in client.grants.remove(resource, grantee)]
    print_table(removed, COLUMNS, as_json)
    kind, _, name = resource.partition(":")
    if kind == "database":
        note(f"A password that they have read works until: stockade database reset-credentials {name}")
