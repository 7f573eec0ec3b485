"""How commands print: data on standard output, as a table or JSON, and progress on standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def printable(text: str, keep: str = "") -> str:
    """`text` with its control characters spelled out, so that it cannot drive the terminal."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2, default=_plain))


def _cell(value: object) -> str:
    if value is None or value == "":
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%dT%H:%M:%SZ")
    if isinstance(value, Mapping):
        return ",".join(f"{_cell(key)}={_cell(item)}" for key, item in value.items()) or "-"
    if isinstance(value, list | tuple):
        return ",".join(map(_cell, value)) or "-"
    return printable(str(value))


def _field(item: object, name: str) -> object:
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def print_table(items: Iterable[object], columns: Sequence[str], as_json: bool = False) -> None:
    """Models or dicts: the named fields in aligned columns, never wrapped or cut, or all fields as JSON."""
    if as_json:
        print_json(list(items))
        return
    rows = [[name.upper() for name in columns]]
    rows += [[_cell(_field(item, name)) for name in columns] for item in items]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_record(item: object, fields: Sequence[str], as_json: bool = False) -> None:
    """One model or dict: the named fields, one to a line, or all fields as JSON."""
    if as_json:
        print_json(item)
        return
    width = max(map(len, fields))
    for name in fields:
        print(f"{name:{width}}  {_cell(_field(item, name))}")


def note(message: str) -> None:
    print(printable(message, keep="\n"), file=sys.stderr)


@contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner on a terminal while the block runs. Call what it yields to change the text."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(printable(message))) as status:
        yield lambda text: status.update(Text(printable(text)))
