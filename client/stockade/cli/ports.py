"""`stockade ports`, `url` and `forward`."""

import re
import threading
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from stockade import Client
from stockade.cli.options import SandboxId
from stockade.cli.output import Json, note, print_json, print_table


def ports(sandbox_id: SandboxId, as_json: Json = False) -> None:
    """List the TCP ports on which something listens in a sandbox."""
    with Client() as client:
        print_table(client.sandboxes.get(sandbox_id).ports.list(), ("port", "address", "proxy_url"), as_json)


def url(
    sandbox_id: SandboxId,
    port: int,
    expires_in: Annotated[int | None, typer.Option(metavar="SECONDS", help="An hour by default.")] = None,
    host: Annotated[
        bool | None, typer.Option("--host/--path", help="A host name of its own, or a path on the gateway's.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print a URL by which anyone who has it reaches a port, until it expires."""
    with Client() as client:
        signed = client.sandboxes.get(sandbox_id).ports.url(
            port, expires_in_seconds=expires_in, style=None if host is None else "host" if host else "path"
        )
    if as_json:
        print_json(signed)
    else:
        print(signed.url)


def forward(
    sandbox_id: SandboxId,
    pairs: Annotated[
        list[str], typer.Argument(metavar="[LOCAL:]PORT...", help="A LOCAL of 0 takes a free port.")
    ],
    bind: Annotated[
        str, typer.Option(help="Whoever can reach this address can reach the port.")
    ] = "127.0.0.1",
    as_json: Json = False,
) -> None:
    """Carry TCP from local ports to a sandbox's, until interrupted."""
    wanted = [_pair(text) for text in pairs]
    with Client() as client, ExitStack() as running:
        sandbox, rows = client.sandboxes.get(sandbox_id), []
        for local, port in wanted:
            carried = running.enter_context(sandbox.ports.forward(port, local, bind=bind))
            carried.on_error = note
            rows.append({"address": bind, "local_port": carried.port, "port": port})
        print_table(rows, ("address", "local_port", "port"), as_json)
        print(end="", flush=True)
        with suppress(KeyboardInterrupt):
            threading.Event().wait()


def _pair(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text)
    if not found or not (0 < int(found[2]) < 65536 and int(found[1] or 0) < 65536):
        raise typer.BadParameter(f"{text!r} is not like 8080 or 9000:8080.")
    return int(found[1] or found[2]), int(found[2])
