"""`stockade cp`."""

import posixpath
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from stockade import Client, Conflict, NotFound, StockadeError
from stockade.cli import options
from stockade.cli.output import Json, note, print_json, progress
from stockade.models import Entry
from stockade.sync.files import Files

MAX_DEPTH = 128
_REMOTE = re.compile(r"([a-z0-9]+):(.*)", re.DOTALL)

Copied = Iterator[tuple[str, int]]


def cp(
    source: Annotated[str, typer.Argument(help="A local path, ID:PATH, or - for standard input.")],
    destination: Annotated[str, typer.Argument(help="ID:PATH, a local path, or - for standard output.")],
    user: options.User = None,
    as_json: Json = False,
) -> None:
    """Copy a file or a directory into or out of a sandbox. Links inside a directory are named and skipped."""
    inside, outside = _REMOTE.fullmatch(source), _REMOTE.fullmatch(destination)
    remote = inside or outside
    if not remote or (inside and outside):
        raise typer.BadParameter(
            "Exactly one side must be ID:PATH. Write a local name with a colon as ./NAME."
        )
    files = size = 0
    with Client() as client, progress("Copying") as show:
        guest = client.sandboxes.get(remote[1]).files
        path = remote[2] or "."
        for name, length in (
            _out(guest, path, destination, user) if inside else _in(guest, source, path, user)
        ):
            files, size = files + 1, size + length
            show(f"Copied {files} files, {size:,} bytes: {name}")
    if as_json and destination != "-":
        print_json({"files": files, "bytes": size})


def _in(guest: Files, source: str, path: str, user: str | None) -> Copied:
    if source == "-":
        yield path, guest.write(path, sys.stdin.buffer, user=user)
        return
    local = Path(source)
    local.stat()
    into = path.endswith("/")
    with suppress(NotFound):
        into = into or guest.stat(path, user=user).is_dir
    yield from _upload(guest, local, posixpath.join(path, local.name) if into else path, user)


def _upload(guest: Files, local: Path, path: str, user: str | None) -> Copied:
    if not local.is_dir():
        yield path, guest.upload(local, path, user=user)
        return
    with suppress(Conflict):
        guest.mkdir(path, user=user)
    for child in sorted(local.iterdir()):
        if child.is_symlink() or not (child.is_dir() or child.is_file()):
            note(f"stockade: skipped {child}, which is not a plain file or directory.")
        else:
            yield from _upload(guest, child, posixpath.join(path, child.name), user)


def _out(guest: Files, path: str, destination: str, user: str | None) -> Copied:
    if destination == "-":
        with guest.stream(path, user=user) as chunks:
            sys.stdout.buffer.writelines(chunks)
        return
    entry = guest.stat(path, user=user)
    local = Path(destination)
    if destination.endswith("/"):
        local.mkdir(parents=True, exist_ok=True)
    name = posixpath.basename(path.rstrip("/"))
    if local.is_dir() and name not in ("", ".", ".."):
        local /= name
    yield from _download(guest, entry, path, local, user, MAX_DEPTH)


def _download(guest: Files, entry: Entry, path: str, local: Path, user: str | None, depth: int) -> Copied:
    if not entry.is_dir:
        size = guest.download(path, local, user=user)
        if int(entry.mode, 8) & 0o100:
            local.chmod(local.stat().st_mode | 0o111)
        yield path, size
        return
    if depth == 0:
        raise StockadeError(f"{path} is more than {MAX_DEPTH} directories deep.")
    local.mkdir(exist_ok=True)
    for child in guest.list(path, user=user):
        # The guest chooses these names, and must not be able to choose a place outside the destination.
        if "/" in child.name or "\0" in child.name or child.name in ("", ".", ".."):
            raise StockadeError(f"The guest listed {child.name!r} in {path}, which is not a file name.")
        inner = posixpath.join(path, child.name)
        if child.type in ("file", "directory") and not (local / child.name).is_symlink():
            yield from _download(guest, child, inner, local / child.name, user, depth - 1)
        else:
            note(f"stockade: skipped {inner}, which is not a plain file or directory on both sides.")
