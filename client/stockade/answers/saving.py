"""Changing a library's file, and leaving the rest of it, comments too, as it is."""

import os
import re
import shutil
from collections.abc import Collection, Sequence
from copy import copy
from datetime import date
from pathlib import Path
from tempfile import NamedTemporaryFile

import yaml

from stockade.answers import library
from stockade.answers.library import Answer
from stockade.errors import InvalidRequest
from stockade.text import encoding_of


def _entries(text: str) -> list[tuple[str, yaml.MappingNode]]:
    root = yaml.compose(text, yaml.SafeLoader)
    entries = root.value if root else []
    return [
        (next(value.value for key, value in entry.value if key.value == "id"), entry) for entry in entries
    ]


def _newline(text: str) -> str:
    return next((end for end in ("\r\n", "\n", "\r") if end in text), "\n")


def _write(path: Path, text: str, expected: Sequence[Answer]) -> None:
    """Whole or not at all, and only if it reads back as it should."""
    if library.parse(text, path) != list(expected):
        raise InvalidRequest(
            f"{path} is laid out in a way that cannot be edited safely. Nothing was changed."
        )
    saved = encoding_of(path.read_bytes())
    data = text.encode(saved if saved.startswith("utf") else "utf-8")  # A code page cannot hold every answer.
    if len(data) > library.MAX_BYTES:
        raise InvalidRequest(f"{path} would be over {library.MAX_BYTES >> 20} MiB. Nothing was changed.")
    path = path.resolve()
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as new:
        try:
            new.write(data)
            new.flush()
            os.fsync(new.fileno())
            shutil.copymode(path, new.name)
            os.replace(new.name, path)
        finally:
            Path(new.name).unlink(missing_ok=True)


def stamp(path: Path, ids: Collection[str], today: date) -> None:
    """Set `last_verified` of these answers."""
    text = library.read_text(path)
    renewed = {"last_verified": today}
    expected = [it.model_copy(update=renewed) if it.id in ids else it for it in library.parse(text, path)]
    for name, entry in reversed(_entries(text)):
        if name not in ids:
            continue
        fields = {key.value: (key, value) for key, value in entry.value}
        if "last_verified" in fields:
            old = fields["last_verified"][1]
            start, end, new = old.start_mark.index, old.end_mark.index, f"{'' if old.value else ' '}{today}"
        else:
            at = fields["id"][0].start_mark
            separator = ", " if entry.flow_style else _newline(text) + " " * at.column
            start, end, new = at.index, at.index, f"last_verified: {today}{separator}"
        text = text[:start] + new + text[end:]
    _write(path, text, expected)


def add(path: Path, answers: Sequence[Answer]) -> None:
    """Put answers at the end. Each replaces any that has its id."""
    if not answers:
        return
    text, new = library.read_text(path), {answer.id: answer for answer in answers}
    before, newline = library.parse(text, path), _newline(text)
    kept = [answer for answer in before if answer.id not in new]
    if dash := re.search(r"(?:^|\r)( *)-\s", text, re.M):
        indent, written = dash[1], list(new.values())
        text = _without(text, new) if len(kept) < len(before) else text
        text = re.sub(r"^\.\.\.\s*\Z", "", text, flags=re.M)
    else:  # It is one bracketed list, as JSON is.
        indent, written, text = "", [*kept, *new.values()], ""
    if not library.MARKER.search(text):
        text = f"# stockade-answers {library.FORMAT}{newline}{text}"
    lines = []
    for answer in written:
        # A copy of each value, or a date that is there twice would be written as an alias.
        entry = [{name: copy(value) for name, value in answer.model_dump(exclude_defaults=True).items()}]
        dumped = yaml.safe_dump(entry, sort_keys=False, allow_unicode=True, width=110)
        if yaml.safe_load(dumped) != entry or re.search("[\x85\u2028\u2029]", dumped):
            dumped = yaml.safe_dump(entry, sort_keys=False, width=110)
        lines += ["", *(indent + line if line else "" for line in dumped.rstrip("\n").split("\n"))]
    _write(path, text.rstrip("\r\n") + newline + newline.join(lines) + newline, [*kept, *new.values()])


def _without(text: str, ids: Collection[str]) -> str:
    for name, entry in reversed(_entries(text)):
        if name in ids:
            last: yaml.Node = entry
            while isinstance(last, yaml.CollectionNode) and not last.flow_style:
                last = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
            start = len(text[: text.rindex("-", 0, entry.start_mark.index)].rstrip())
            text = text[:start] + text[len(text[: last.end_mark.index].rstrip()) :]
    return text
