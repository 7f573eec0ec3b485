"""`stockade host`."""

import time
from typing import Annotated

import typer

from stockade import Client, errors
from stockade.cli.output import Json, note, print_record, print_table, progress
from stockade.resources.fleet import Host

COLUMNS = (
    "id",
    "name",
    "state",
    "connected",
    "region",
    "dedicated_org_id",
    "boundary",
    "sandboxes",
    "memory_available_mib",
)

HostName = Annotated[str, typer.Argument(metavar="HOST", help="Its id or name.")]
Region = Annotated[str | None, typer.Option(help="For orgs that are pinned to one.")]
Dedicated = Annotated[str | None, typer.Option(metavar="ORG", help="The only org that may use it.")]

app = typer.Typer(help="Add, drain and remove hosts. Needs an operator's key.")


def _find(client: Client, wanted: str) -> Host:
    found = [host for host in client.hosts.list() if wanted in (host.id, host.name)]
    if len(found) != 1:
        raise errors.NotFound(
            f"{len(found) or 'No'} hosts answer to {wanted!r}. Take an id from `stockade host ls`."
        )
    return found[0]


@app.command()
def add(
    name: Annotated[str, typer.Argument(help="As in `stockade certs issue host NAME`.")],
    address: Annotated[str, typer.Argument(help="Its IP address or DNS name.")],
    hostd_port: int = 8472,
    snapshotd_port: int = 8473,
    region: Region = None,
    dedicated_to: Dedicated = None,
    as_json: Json = False,
) -> None:
    """Put a running host into the fleet."""
    with Client(operator=True) as client:
        host = client.hosts.add(
            name,
            address,
            hostd_port=hostd_port,
            snapshotd_port=snapshotd_port,
            region=region,
            dedicated_org=dedicated_to,
        )
    print_record(host, ("id", "name", "state", "region", "boundary"), as_json)
    for warning in host.warnings:
        note(warning)


@app.command()
def ls(as_json: Json = False) -> None:
    """List hosts."""
    with Client(operator=True) as client:
        print_table(client.hosts.list(), COLUMNS, as_json)


@app.command()
def update(
    host: HostName, region: Region = None, dedicated_to: Dedicated = None, as_json: Json = False
) -> None:
    """Change a host's region or whose it is. An empty value clears it."""
    with Client(operator=True) as client:
        changed = client.hosts.update(_find(client, host).id, region=region, dedicated_org=dedicated_to)
    print_record(changed, COLUMNS, as_json)


@app.command()
def drain(
    host: HostName,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait until it is empty.")] = 3600,
    as_json: Json = False,
) -> None:
    """Close a host to new sandboxes, and move those that it has."""
    deadline = time.monotonic() + timeout
    with Client(operator=True) as client, progress("Draining") as say:
        found = client.hosts.drain(_find(client, host).id)
        while found.sandboxes or not found.connected:
            state = f"has {found.sandboxes} left" if found.connected else "does not answer"
            if time.monotonic() > deadline:
                raise errors.Unavailable(f"The host {state}. The drain goes on; see `stockade host ls`.")
            say(f"Draining: the host {state}")
            time.sleep(0.5)
            found = _find(client, found.id)
    print_record(found, ("id", "name", "state", "sandboxes"), as_json)


@app.command()
def reopen(host: HostName, as_json: Json = False) -> None:
    """Let a drained host take sandboxes again."""
    with Client(operator=True) as client:
        print_record(client.hosts.reopen(_find(client, host).id), ("id", "name", "state"), as_json)


@app.command()
def remove(host: HostName) -> None:
    """Take a drained host out of the fleet, and empty its cache."""
    with Client(operator=True) as client:
        client.hosts.remove(_find(client, host).id)


@app.command()
def decommission(
    host_id: Annotated[str, typer.Argument(metavar="ID")],
    reason: Annotated[str, typer.Option(help="It is recorded.")],
    as_json: Json = False,
) -> None:
    """Declare that a silent host will never return. Its lost sandboxes are recorded as destroyed."""
    with Client(operator=True) as client:
        ended = client.hosts.decommission(host_id, reason)
    print_table([{"sandbox": one} for one in ended], ("sandbox",), as_json)
