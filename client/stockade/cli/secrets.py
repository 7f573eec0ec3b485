"""`stockade secret`."""

import sys
from typing import Annotated

import typer

from stockade import Client
from stockade.cli.options import secret_text
from stockade.cli.output import Json, print_record, print_table

COLUMNS = ("name", "host", "port", "header", "created_at", "disabled")
_MAX_INPUT_BYTES = 64 << 10

app = typer.Typer(help="Manage the credentials that are added to sandboxes' requests, outside the guest.")


@app.command("set")
def set_secret(
    name: str,
    host: Annotated[str, typer.Option(help="The one host that gets it, over HTTPS.")],
    header: Annotated[str, typer.Option(help="The header that carries it.")] = "Authorization",
    prefix: Annotated[str, typer.Option(help="A word to put before it, such as Bearer.")] = "",
    grant: Annotated[
        list[str] | None, typer.Option(metavar="GRANTEE", help="Who else may use it, such as key:ci.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Seal a value, read from standard input so that it is in no shell's history."""
    if sys.stdin.isatty():
        value = typer.prompt("Value", hide_input=True, err=True)
    else:
        data = sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1)
        if len(data) > _MAX_INPUT_BYTES:
            raise typer.BadParameter(f"The value on standard input is over {_MAX_INPUT_BYTES >> 10} KiB.")
        value = secret_text(data, "standard input")
    if not value.strip():
        raise typer.BadParameter("The value on standard input is empty.")
    with Client() as client:
        secret = client.secrets.set(name, f"{prefix.strip()} {value.strip()}", host=host, header=header)
        for grantee in grant or ():
            client.grants.add(f"secret:{name}", grantee)
    print_record(secret, COLUMNS, as_json)


@app.command("ls")
def list_secrets(as_json: Json = False) -> None:
    """List secrets. Their values are never shown."""
    with Client() as client:
        print_table(client.secrets.list(), COLUMNS, as_json)


@app.command("rm")
def delete_secret(name: str, as_json: Json = False) -> None:
    """Destroy a secret. Running sandboxes stop using it."""
    with Client() as client:
        deletion_id = client.secrets.delete(name)
    print_record({"deleted": name, "deletion_id": deletion_id}, ("deleted", "deletion_id"), as_json)
