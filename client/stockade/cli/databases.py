"""`stockade database`."""

from datetime import datetime
from typing import Annotated

import typer

from stockade import Client
from stockade.cli.output import Json, print_json, print_record, print_table, progress
from stockade.cli.storage import Wait, show_receipt

COLUMNS = ("id", "label", "status", "size", "storage_mb", "last_archived_at", "restore_test_passed")
FIELDS = (*COLUMNS, "restore_tested_at", "restorable_from", "always_on", "sandbox_id", "error")
GRANT_COLUMNS = ("grantee_id", "port", "created_at")

DatabaseId = Annotated[str, typer.Argument(metavar="ID", help="The database.")]
Label = Annotated[str | None, typer.Option(help="A name for people.")]
Size = Annotated[str | None, typer.Option(help="It fixes CPU and memory, such as 1g.")]

app = typer.Typer(help="Manage PostgreSQL databases, each in a microVM of its own.")


@app.command()
def create(
    label: Label = None,
    size: Size = None,
    storage_mb: Annotated[int | None, typer.Option(help="The size of its volume. By default 8192.")] = None,
    always_on: Annotated[
        bool, typer.Option("--always-on", help="Do not hibernate it when it is idle.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Make a database, and print its URL."""
    with Client() as client, progress("Making the database"):
        database = client.databases.create(label, size=size, storage_mb=storage_mb, always_on=always_on)
    print_record(database, ("id", "status", "connection_url"), as_json)


@app.command()
def clone(
    database_id: DatabaseId,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 2026-08-06T09:30:00Z.")] = None,
    label: Label = None,
    size: Size = None,
    as_json: Json = False,
) -> None:
    """Make a new database from this one's archive, as of now or of a point in time."""
    try:
        until = datetime.fromisoformat(at) if at else None
    except ValueError:
        raise typer.BadParameter("Give a time such as 2026-08-06T09:30:00Z.", param_hint="--at") from None
    with Client() as client, progress("Restoring"):
        database = client.databases.clone(database_id, target_time=until, label=label, size=size)
    print_record(database, ("id", "status", "connection_url"), as_json)


@app.command()
def ls(as_json: Json = False) -> None:
    """List databases."""
    with Client() as client:
        print_table(client.databases.list(), COLUMNS, as_json)


@app.command()
def show(database_id: DatabaseId, as_json: Json = False) -> None:
    """Describe a database."""
    with Client() as client:
        print_record(client.databases.get(database_id), FIELDS, as_json)


@app.command()
def url(database_id: DatabaseId, as_json: Json = False) -> None:
    """Print its URL, for psql "$(stockade database url ID)". With --json, also the certificate to trust."""
    with Client() as client:
        connection = client.databases.connection(database_id)
    if as_json:
        print_json(connection)
    else:
        print(connection.connection_url)


@app.command()
def update(
    database_id: DatabaseId,
    always_on: Annotated[bool, typer.Option(help="Whether it keeps running while it is idle.")],
    as_json: Json = False,
) -> None:
    """Change a database."""
    with Client() as client:
        print_record(client.databases.set_always_on(database_id, always_on), FIELDS, as_json)


@app.command()
def wake(database_id: DatabaseId, as_json: Json = False) -> None:
    """Wake a hibernated database, or give a failed one another try."""
    with Client() as client:
        print_record(client.databases.wake(database_id), FIELDS, as_json)


@app.command()
def reset_credentials(database_id: DatabaseId, as_json: Json = False) -> None:
    """Replace the password, end its sessions and print the new URL."""
    with Client() as client:
        print_record(client.databases.reset_credentials(database_id), ("id", "connection_url"), as_json)


@app.command()
def failover(database_id: DatabaseId, as_json: Json = False) -> None:
    """Rebuild it from its archive. If its host is gone, what was not archived is lost."""
    with Client() as client, progress("Restoring"):
        database = client.databases.fail_over(database_id)
    print_record(database, FIELDS, as_json)


@app.command()
def test_restore(database_id: DatabaseId, as_json: Json = False) -> None:
    """Restore the archive in a machine of its own and read all of it. Exits 1 if that fails."""
    with Client() as client, progress("Restoring"):
        database = client.databases.test_restore(database_id)
    print_record(database, ("id", "restore_tested_at", "restore_test_passed"), as_json)
    raise typer.Exit(0 if database.restore_test_passed else 1)


@app.command()
def grant(
    database_id: DatabaseId,
    sandbox: Annotated[str | None, typer.Option(metavar="ID", help="The sandbox that may connect.")] = None,
    app_id: Annotated[str | None, typer.Option("--app", metavar="APP", help="Or the app.")] = None,
    port: Annotated[int, typer.Option(help="On that guest's own loopback.")] = 5432,
    as_json: Json = False,
) -> None:
    """Let a sandbox or an app connect, and print the URL to use inside it."""
    with Client() as client:
        given = client.databases.grant(database_id, sandbox_id=sandbox, app_id=app_id, port=port)
    print_record(given, (*GRANT_COLUMNS, "connection_url"), as_json)


@app.command()
def grants(database_id: DatabaseId, as_json: Json = False) -> None:
    """List who may connect from inside."""
    with Client() as client:
        print_table(client.databases.grants(database_id), GRANT_COLUMNS, as_json)


@app.command()
def revoke(
    database_id: DatabaseId,
    grantee: Annotated[str, typer.Argument(help="The sandbox's or the app's id.")],
    as_json: Json = False,
) -> None:
    """End a grant, and its connections."""
    with Client() as client:
        client.databases.revoke(database_id, grantee)
    print_record({"revoked": grantee}, ("revoked",), as_json)


@app.command()
def rm(database_id: DatabaseId, wait: Wait = False, as_json: Json = False) -> None:
    """Delete a database with its volume, base backups and WAL, and print the receipt."""
    with Client() as client:
        show_receipt(client, client.databases.delete(database_id), wait, as_json)
