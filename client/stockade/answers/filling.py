"""Filling a customer's questionnaire from the library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stockade.answers.csv_document import CsvDocument
from stockade.answers.grid import Cell, Document, Grid, Layout, find_layout
from stockade.answers.library import Answer
from stockade.answers.matching import Match, Matcher, is_yes_or_no
from stockade.answers.xlsx_document import XlsxDocument
from stockade.errors import InvalidRequest

MAX_BYTES = 20 << 20
MAX_QUESTIONS = 20_000
_SPELLINGS = {"Yes": ("yes", "y"), "No": ("no", "n"), "NA": ("na", "n/a", "not applicable")}


@dataclass(frozen=True)
class Row:
    sheet: str
    row: int
    question: str
    filled: bool
    outcome: str
    match: str | None
    asked_as: str | None
    score: float | None


@dataclass(frozen=True)
class Filled:
    content: bytes
    rows: list[Row]
    skipped_sheets: list[str]


def read_document(path: Path) -> Document:
    if path.stat().st_size > MAX_BYTES:
        raise InvalidRequest(f"{path} is over {MAX_BYTES >> 20} MiB.")
    data = path.read_bytes()
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InvalidRequest(f"{path} is an old .xls file or has a password. Save it as a plain .xlsx.")
    return XlsxDocument(path.name, data) if data.startswith(b"PK\x03\x04") else CsvDocument(path.name, data)


def fill(path: Path, answers: Sequence[Answer], withheld: Mapping[str, str]) -> Filled:
    """`withheld` gives the reason for each answer that must not be used."""
    document, matcher = read_document(path), Matcher(answers)
    edits: dict[str, dict[Cell, str]] = {}
    rows: list[Row] = []
    for grid in document.grids:
        if not (layout := find_layout(grid)):
            continue
        written = edits[grid.name] = {}
        if layout.added and layout.header >= 0:
            written[layout.header, layout.answer] = "Answer"
        for row, question in _questions(grid, layout):
            if len(rows) == MAX_QUESTIONS:
                raise InvalidRequest(f"{path} has more than {MAX_QUESTIONS:,} questions.")
            match = matcher.match(question)
            cells, outcome = _decide(grid, layout, row, match, withheld)
            written |= cells
            named = (match.answer.id, match.asked_as, match.score) if match else (None, None, None)
            rows.append(Row(grid.name, row + 1, " ".join(question.split()), bool(cells), outcome, *named))
    if not rows:
        raise InvalidRequest(f'{path} has no questions that can be found. Head their column "Question".')
    skipped = [grid.name for grid in document.grids if grid.name not in edits]
    return Filled(document.with_text(edits), rows, skipped)


def _questions(grid: Grid, layout: Layout) -> list[tuple[int, str]]:
    heading = grid.cells.get((layout.header, layout.question))
    return [
        (row, text)
        for (row, column), text in sorted(grid.cells.items())
        if column == layout.question and row > layout.header and text != heading
        # A cell that is merged across the answer's column is a section's title.
        if grid.merged_into.get((row, layout.answer)) != (row, column)
    ]


def _decide(
    grid: Grid, layout: Layout, row: int, match: Match | None, withheld: Mapping[str, str]
) -> tuple[dict[Cell, str], str]:
    places = [(row, column) for column in (layout.answer, layout.detail) if column is not None]
    places = list(dict.fromkeys(grid.merged_into.get(place, place) for place in places))
    if places[0] in grid.cells:
        return {}, "already answered"
    if not match:
        return {}, "no match"
    if not match.sure:
        return {}, "unsure"
    if not match.answer.answer.strip():
        return {}, "only the company can answer"
    if reason := withheld.get(match.answer.id):
        return {}, reason
    if any(_shared(grid, layout, row, place) for place in places):
        return {}, "the answer's cell is shared with another question"
    closed = is_yes_or_no(grid.cells[row, layout.question]) and is_yes_or_no(match.asked_as)
    return _place(grid, layout, places, match.answer.short if closed else None, match.answer.text)


def _shared(grid: Grid, layout: Layout, row: int, place: Cell) -> bool:
    """Whether a merged cell also belongs to a question above or below this row's."""
    below = row + 1
    while grid.merged_into.get((below, place[1])) == place:
        if (below, layout.question) in grid.cells:
            return True
        below += 1
    return place[0] != row


def _place(
    grid: Grid, layout: Layout, places: list[Cell], short: str | None, text: str
) -> tuple[dict[Cell, str], str]:
    answer, *details = places
    detail = next((place for place in details if place not in grid.cells), None)
    if not (layout.only_choices or answer in grid.choices):
        if short and detail:
            return {answer: short, detail: text}, "filled"
        return {answer: f"{short}. {text}" if short else text}, "filled"
    if short and (offered := grid.choices.get(answer)):
        short = next((choice for choice in offered if choice.strip().casefold() in _SPELLINGS[short]), None)
    if not detail:  # A bare yes would drop the answer's caveats.
        return {}, "there is no cell for the explanation"
    if short:
        return {answer: short, detail: text}, "filled"
    return {detail: text}, "explained; choose the answer by hand"
