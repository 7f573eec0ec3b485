"""A document's questions: what each asks, what it has been answered, and where an answer would go."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from stockade.answers.documents.grid import Cell, Document, Grid
from stockade.answers.layout import Layout, find_layouts
from stockade.answers.wording import (
    Short,
    asks,
    digest,
    is_number,
    is_yes_or_no,
    leading_short,
    leans_on_others,
    plain,
    short_of,
)
from stockade.errors import InvalidRequest

MAX_QUESTIONS = 20_000
MARK = "X"
_PROMPT = re.compile(r"\W*(?:please )?(?:select|choose)(?: one| an? (?:item|option|answer))?\W*", re.I)
_CONDITION = re.compile(r"\b(?:answer|select|say|mark|tick)\W+(?:yes|no)\W+(?:only|if|unless)\b", re.I)


class NoRoom(Exception):
    """An answer does not fit the cells that its question has."""


@dataclass(frozen=True)
class Reply:
    short: Short | None = None
    text: str = ""
    cell: str = ""
    """What the answer's own cell takes in place of `short`, such as another option of its list."""
    owner: str = ""
    customer: str = ""


@dataclass(frozen=True)
class Question:
    grid: Grid
    layout: Layout
    row: int
    text: str
    ref: str
    """Its id or number on the sheet."""
    place: str = ""
    """Tells it from the same words elsewhere."""
    stands_alone: bool = True

    @property
    def closed(self) -> bool:
        """Whether it wants a yes or a no."""
        return self._limited or is_yes_or_no(self.text)

    @property
    def _limited(self) -> bool:
        return self.layout.only_choices or self._cell(self.layout.answer) in self.grid.choices

    def _cell(self, column: int) -> Cell:
        return self.grid.merged_into.get((self.row, column), (self.row, column))

    def _read(self, column: int | None) -> str:
        text = "" if column is None else self.grid.cells.get(self._cell(column), "").strip()
        return "" if _PROMPT.fullmatch(text) else text

    def _free(self, column: int | None) -> Cell | None:
        if column is None or self._read(column) or not self.grid.writable(cell := self._cell(column)):
            return None
        return None if self._shared(cell) else cell

    def _shared(self, cell: Cell) -> bool:
        """Whether a merged cell also belongs to a question above or below."""
        below = self.row + 1
        while self.grid.merged_into.get((below, cell[1])) == cell:
            if (below, self.layout.question) in self.grid.cells:
                return True
            below += 1
        return cell[0] != self.row

    def given(self) -> Reply | None:
        """The answer that the sheet already has."""
        layout = self.layout
        marked = [short for short, column in layout.marks.items() if self._read(column)]
        said = " and ".join(marked) if layout.marks else self._read(layout.answer)
        if not said:
            return None
        detail = self._read(layout.detail) if self._has_detail else ""
        reply = Reply(
            leading_short(said), detail, said, self._read(layout.owner), self._read(layout.customer)
        )
        if short_of(said):
            return replace(reply, cell="")
        return reply if detail or self._limited or reply.short else replace(reply, text=said, cell="")

    @property
    def _has_detail(self) -> bool:
        return self.layout.detail is not None and self._cell(self.layout.detail) != self._cell(
            self.layout.answer
        )

    def cells_for(self, reply: Reply) -> dict[Cell, str]:
        layout = self.layout
        if not (reply.cell or reply.short) and reply.text in self.grid.choices.get(
            self._cell(layout.answer), ()
        ):
            reply = replace(reply, cell=reply.text, text="")
        answer = self._free(layout.marks.get(reply.short, layout.answer) if reply.short else layout.answer)
        if not answer:
            raise NoRoom("its cell is shared with another question")
        detail = self._free(layout.detail) if self._has_detail else None
        first, text = reply.cell or ("N/A" if reply.short == "NA" else reply.short), reply.text
        if self._limited:
            first = self._option(answer, reply)
            if reply.cell and plain(reply.cell) != plain(first):
                text = f"{reply.cell} {text}".strip()
            if text and not detail:  # A bare yes would drop the answer's caveats.
                raise NoRoom("there is no cell for the explanation")
        if not first:
            cells = {answer: text}
        elif text and detail:
            cells = {answer: first, detail: text}
        else:
            cells = {answer: f"{first.rstrip('.')}. {text}" if text else first}
        for column, value in ((layout.owner, reply.owner), (layout.customer, reply.customer)):
            if value and (cell := self._free(column)) and value in (self.grid.choices.get(cell) or [value]):
                cells[cell] = value
        return cells

    def _option(self, answer: Cell, reply: Reply) -> str:
        if self.layout.marks:
            if reply.short in self.layout.marks:
                return MARK
        elif offered := self.grid.choices.get(answer):
            for option in offered:
                if reply.cell and plain(option) == plain(reply.cell):
                    return option.strip()
            for option in offered:
                if reply.short and short_of(option) == reply.short:
                    return option.strip()
        elif said := reply.cell or reply.short:
            return said
        raise NoRoom("none of its choices is this answer")


def find_questions(path: Path, document: Document) -> list[Question]:
    found: list[Question] = []
    for grid in document.grids:
        found += _of_grid(grid, alone=len(document.grids) == 1)
        if len(found) > MAX_QUESTIONS:
            raise InvalidRequest(f"{path} has more than {MAX_QUESTIONS:,} questions.")
    if not found:
        hint = 'Head their column "Question".'
        if any(grid.formulas - grid.cells.keys() for grid in document.grids):
            hint += " If they are formulas, open the file in a spreadsheet program and save it."
        raise InvalidRequest(f"{path} has no questions that can be found. {hint}")
    times = Counter(plain(question.text) for question in found)
    seen: Counter[str] = Counter()
    placed, before = [], ""
    for question in found:
        words = plain(question.text)
        alone = times[words] == 1 and not leans_on_others(question.text)
        seen[where := f"{question.ref} after {before} asks {words}"] += 1
        placed.append(replace(question, place=digest(f"at {where} #{seen[where]}"), stands_alone=alone))
        before = words
    return placed


def _of_grid(grid: Grid, alone: bool) -> list[Question]:
    layouts = find_layouts(grid)
    found = list(_rows(grid, layouts))
    if layouts and layouts[0].added and not alone:
        # Beside other tabs, one with no place for answers is most often instructions or a reference.
        asking = sum("?" in question.text for question in found)
        if grid.formulas or asking < 0.6 * len(grid.rows().keys() - {layouts[0].header}):
            return []
    numbered = sum(bool(question.ref) for question in found) > 0.8 * len(found)
    # Where questions have ids, a row with none that asks nothing is a section's title.
    return [q for q in found if q.ref or not numbered or asks(q.text) or q.given()]


def _rows(grid: Grid, layouts: list[Layout]) -> Iterator[Question]:
    if not layouts:
        return
    headers = {layout.header: layout for layout in layouts}
    layout = layouts[0]
    for row, cells in grid.rows().items():
        layout = headers.get(row, layout)
        text = cells.get(layout.question)
        if row in headers or not text or text == grid.cells.get((layout.header, layout.question)):
            continue
        ids = ["".join(it.split()) for c, it in cells.items() if c < layout.question and is_number(it)]
        answer = grid.merged_into.get((row, layout.answer), (row, layout.answer))
        # A cell that is merged across the answer's column is a section's title.
        title = answer == (row, layout.question)
        if title or not grid.writable(answer) or (row < layout.header and not ids):
            continue
        conditions = [
            cell
            for column, cell in cells.items()
            if column not in (layout.question, layout.answer) and (row, column) not in grid.formulas
            if _CONDITION.search(cell)
        ]
        yield Question(grid, layout, row, " ".join(" ".join([text, *conditions]).split()), "".join(ids[-1:]))
