"""`stockade cp`."""

import posixpath
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from stockade import Client, NotFound
from stockade.archives import Copied
from stockade.cli import options
from stockade.cli.output import Json, print_json, progress
from stockade.sync.files import Files

_REMOTE = re.compile(r"([a-z0-9]+):(.*)", re.DOTALL)


def cp(
    source: Annotated[str, typer.Argument(help="A local path, ID:PATH, or - for standard input.")],
    destination: Annotated[str, typer.Argument(help="ID:PATH, a local path, or - for standard output.")],
    user: options.User = None,
    as_json: Json = False,
) -> None:
    """Copy a file or a directory into or out of a sandbox, with its links, modes and times."""
    inside, outside = _REMOTE.fullmatch(source), _REMOTE.fullmatch(destination)
    remote = inside or outside
    if not remote or (inside and outside):
        raise typer.BadParameter(
            "Exactly one side must be ID:PATH. Write a local name with a colon as ./NAME."
        )
    with Client() as client, progress("Copying"):
        guest = client.sandboxes.get(remote[1]).files
        path = remote[2] or "."
        copied = _out(guest, path, destination, user) if inside else _in(guest, source, path, user)
    if as_json and destination != "-":
        print_json(vars(copied))


def _in(guest: Files, source: str, path: str, user: str | None) -> Copied:
    if source == "-":
        return Copied(1, guest.write(path, sys.stdin.buffer, user=user))
    local = Path(source)
    local.stat()
    into = path.endswith("/")
    with suppress(NotFound):
        into = into or guest.is_folder(guest.stat(path, user=user))
    if into and local.name != "..":
        path = posixpath.join(path, local.name)
    if local.is_dir():
        return guest.upload_folder(local, path, user=user)
    return Copied(1, guest.upload(local, path, user=user))


def _out(guest: Files, path: str, destination: str, user: str | None) -> Copied:
    if destination == "-":
        with guest.stream(path, user=user) as chunks:
            sys.stdout.buffer.writelines(chunks)
        return Copied()
    entry = guest.stat(path, user=user)
    local = Path(destination)
    if destination.endswith("/"):
        local.mkdir(parents=True, exist_ok=True)
    name = posixpath.basename(path.rstrip("/"))
    if local.is_dir() and name not in ("", ".", ".."):
        local /= name
        # An earlier copy may have left this link, which a sandbox could aim anywhere.
        if local.is_symlink() and guest.is_folder(entry):
            raise typer.BadParameter(f"{local} is a link. Remove it, or name another destination.")
    if guest.is_folder(entry):
        return guest.download_folder(path, local, user=user)
    return Copied(1, guest.download(path, local, user=user))
