"""The look and the parts that the console and the evidence pack share."""

from pathlib import Path

import jinja2


def environment(templates: Path) -> jinja2.Environment:
    """Escapes everything, whatever a template's name ends in."""
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader([templates, Path(__file__).parent]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.filters |= {"when": _when, "cell": _cell}
    return made


def _when(value: object) -> str:
    return str(value)[:19].replace("T", " ") if value else "-"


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
