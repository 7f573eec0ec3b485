"""A sheet's cells, whatever its file format, and where its questions and answers are."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

Cell = tuple[int, int]
"""Row and column, from 0."""

MAX_CELLS = 1_000_000
HEADER_ROWS = 100

_QUESTION = re.compile(r"\b(questions?|frage|pregunta|query)\b")
_QUESTION_TOO = re.compile(r"\b(requirements?|control|criteria|item|description)\b")
_LABEL = re.compile(r"\b(id|no|nr|num|number|ref|type|category|domain|title)\b|#")
_CHOICE = re.compile(r"\b(y(es)? ?/ ?no?|yes or no|caiq answer)\b")
_ANSWER = re.compile(r"\b(answers?|responses?|reply|antwort|r[eé]ponse|respuesta)\b")
_DETAIL = re.compile(r"\b(implementation|comments?|notes?|details?|explanation|remarks?|additional info)")
_THEIRS = re.compile(r"\b(reviewer|assessor|auditor|internal|expected|example|sample|guidance|csc)\b")


@dataclass
class Grid:
    name: str
    cells: dict[Cell, str] = field(default_factory=dict)
    """Those that are not empty."""
    merged_into: dict[Cell, Cell] = field(default_factory=dict)
    choices: dict[Cell, list[str]] = field(default_factory=dict)
    """What a cell's drop-down list offers. It is empty where the list is kept elsewhere."""

    def rows(self) -> dict[int, dict[int, str]]:
        rows: dict[int, dict[int, str]] = {}
        for (row, column), text in sorted(self.cells.items()):
            rows.setdefault(row, {})[column] = text
        return rows


class Document(Protocol):
    grids: list[Grid]

    def with_text(self, edits: Mapping[str, Mapping[Cell, str]]) -> bytes:
        """The file with text put into cells of the named grids, and all else as it was."""


@dataclass(frozen=True)
class Layout:
    header: int
    """-1 if there is none."""
    question: int
    answer: int
    detail: int | None = None
    only_choices: bool = False
    added: bool = False
    """The sheet had no column for answers, so `answer` is a new one."""


def find_layout(grid: Grid) -> Layout | None:
    rows = grid.rows()
    width = max((column for _, column in (*grid.cells, *grid.merged_into)), default=-1) + 1
    headed = [found for row in list(rows)[:HEADER_ROWS] if (found := _from_header(row, rows[row], width))]
    if headed:
        return next((layout for layout in headed if not layout.added), headed[0])
    asked = Counter(column for (_, column), text in grid.cells.items() if text.rstrip().endswith("?"))
    return Layout(-1, asked.most_common(1)[0][0], width, added=True) if asked else None


def _from_header(row: int, cells: Mapping[int, str], width: int) -> Layout | None:
    names = {column: " ".join(text.casefold().replace("_", " ").split()) for column, text in cells.items()}
    names = {column: name for column, name in names.items() if len(name) <= 80}

    def columns(wanted: re.Pattern[str], unwanted: re.Pattern[str], after: int = -1) -> list[int]:
        return [
            c for c, name in names.items() if c > after and wanted.search(name) and not unwanted.search(name)
        ]

    questions = [
        c for c in columns(_QUESTION, _LABEL) or columns(_QUESTION_TOO, _LABEL) if "?" not in names[c]
    ]
    if not questions:
        return None
    question = questions[0]
    choices, details = columns(_CHOICE, _THEIRS, question), columns(_DETAIL, _THEIRS, question)
    answers = columns(_ANSWER, _THEIRS, question)
    answer = next(iter(choices or [c for c in answers if c not in details] or details), None)
    if answer is None:
        is_title = len(names[question].split()) > 2
        return None if is_title else Layout(row, question, width, added=True)
    detail = next((column for column in (*details, *(answers if choices else ())) if column != answer), None)
    return Layout(row, question, answer, detail, only_choices=bool(choices))
