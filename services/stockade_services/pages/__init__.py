"""The look and the parts that the console and the evidence pack share."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

import jinja2
from markupsafe import Markup


def environment(templates: Path) -> jinja2.Environment:
    """Escapes everything, whatever a template's name ends in."""
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader([templates, Path(__file__).parent]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.filters |= {"when": _when, "cell": _cell, "last_day": _last_day, "period": _period}
    # The console makes links of ids.
    made.filters |= {"labelled": _labelled, "ident": str}
    return made


def _when(value: object) -> str:
    return str(value)[:19].replace("T", " ") if value else "-"


def _last_day(end: str) -> str:
    """A period does not include its end, so November's is the first moment of December."""
    return f"{datetime.fromisoformat(end) - timedelta(milliseconds=1):%Y-%m-%d}"


def _period(start: str, end: str) -> str:
    if all(edge[11:23] == "00:00:00.000" for edge in (start, end)):
        return f"{start[:10]} to {_last_day(end)} UTC"
    return f"{_when(start)} up to {_when(end)} UTC"


def _labelled(cells: Markup, headings: Iterable[str]) -> Markup:
    """On a phone a row is a list, and each cell shows its column's heading."""
    first, *rest = cells.split("<td")
    named = zip(headings, rest, strict=True)
    return first + Markup().join(Markup('<td data-label="{}"').format(name) + cell for name, cell in named)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_cell(item)}" for name, item in value.items()) or "-"
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value)) or "-"
    return "-" if value is None or isinstance(value, jinja2.Undefined) or value == "" else str(value)
