"""A Word questionnaire. Each table is a grid, and so are the questions in its running text."""

import re
from copy import deepcopy
from dataclasses import dataclass, field

from lxml import etree

from stockade.answers.documents.grid import MAX_CELLS, Cell, Edits, Grid
from stockade.answers.documents.package import Element, Package
from stockade.answers.documents.word import (
    ANSWER_LABEL,
    DETAIL_LABEL,
    Slot,
    W,
    blocks,
    plain_font,
    set_text,
    text_of,
)
from stockade.answers.wording import asks, is_numbered, leading_short
from stockade.errors import InvalidRequest

BODY = "word/document.xml"
TEXT = "Text"
MAX_COLUMNS = 64
_GUIDANCE = re.compile(r"\W*(?:please|note\b|e\.g|for example|include\b|if\b|answer\b(?!\s*(?::|$)))", re.I)


@dataclass
class _Asked:
    paragraphs: list[Element]
    """The question, and any guidance under it."""
    below: list[Element] = field(default_factory=list)


class DocxDocument:
    def __init__(self, package: Package) -> None:
        self._package = package
        styles = package.xml("word/styles.xml") if "word/styles.xml" in package else ()
        self._styles = {style.get(f"{W}styleId"): style for style in styles}
        self.grids = _Reading(package.xml(BODY), self._styles).grids

    def with_text(self, edits: Edits) -> bytes:
        root = self._package.xml(BODY)
        reading = _Reading(root, self._styles)
        for name, cells in edits.items():
            for cell, text in cells.items():
                if slot := reading.slots.get((name, cell)):
                    slot.write(text)
                else:
                    _add_line(*reading.new_lines[cell], text)
        return self._package.with_parts({BODY: root} if any(edits.values()) else {})


class _Reading:
    def __init__(self, root: Element, styles: dict[str | None, Element]) -> None:
        self._styles = styles
        self.slots: dict[tuple[str, Cell], Slot] = {}
        self.new_lines: dict[Cell, tuple[Element, Element]] = {}
        """Where there is no line for an answer: its question, and the paragraph to put one after."""
        self._asked: list[_Asked] = []
        self.grids: list[Grid] = []
        self._read(blocks(root.findall(f"{W}body")[0], f"{W}p", f"{W}tbl"))
        if self._asked:
            self.grids.append(self._text())

    def _read(self, flow: list[Element]) -> None:
        current: _Asked | None = None
        for block in self._unboxed(flow):
            if block.tag == f"{W}tbl":
                current = None
                self._table(block)
            elif self._is_question(block):
                self._asked.append(current := _Asked([block]))
            elif self._is_heading(block):
                current = None
            elif current and not current.below and _GUIDANCE.match(text_of(block)):
                current.paragraphs.append(block)
            elif current:
                current.below.append(block)

    def _unboxed(self, flow: list[Element]) -> list[Element]:
        """A table of one column is only a frame around text."""
        found = []
        for block in flow:
            rows = [blocks(row, f"{W}tc") for row in blocks(block, f"{W}tr")]
            if rows and all(len(cells) == 1 for cells in rows):
                found += self._unboxed(
                    [part for (cell,) in rows for part in blocks(cell, f"{W}p", f"{W}tbl")]
                )
            else:
                found.append(block)
        return found

    def _has(self, paragraph: Element, name: str) -> bool:
        named = paragraph.find(f"{W}pPr/{W}pStyle")
        style = None if named is None else self._styles.get(named.get(f"{W}val"))
        return any(it is not None and it.find(f"{W}pPr/{W}{name}") is not None for it in (paragraph, style))

    def _is_question(self, paragraph: Element) -> bool:
        text = text_of(paragraph).strip()
        if ANSWER_LABEL.match(text) or DETAIL_LABEL.match(text):
            return False
        return text.rstrip("*").endswith("?") or (
            (is_numbered(text) or self._has(paragraph, "numPr")) and asks(text)
        )

    def _is_heading(self, paragraph: Element) -> bool:
        text = text_of(paragraph).strip()
        if not text or ANSWER_LABEL.match(text) or DETAIL_LABEL.match(text) or leading_short(text):
            return False
        runs = [run for run in paragraph.iter(f"{W}r") if text_of(run).strip()]
        return self._has(paragraph, "outlineLvl") or all(r.find(f"{W}rPr/{W}b") is not None for r in runs)

    def _put(self, grid: Grid, cell: Cell, slot: Slot) -> None:
        self.slots[grid.name, cell] = slot
        if len(self.slots) > MAX_CELLS:
            raise InvalidRequest(f"The document has more than {MAX_CELLS:,} cells.")
        if text := slot.text:
            grid.cells[cell] = text
        if choices := slot.choices:
            grid.choices[cell] = choices
        if slot.paragraphs and grid.open_cells is not None:
            grid.open_cells.add(cell)

    def _table(self, table: Element) -> None:
        grid = Grid(f"Table {len(self.grids) + 1}", open_cells=set())
        self.grids.append(grid)
        for row, line in enumerate(blocks(table, f"{W}tr")):
            column = _number(line, f"{W}trPr/{W}gridBefore", 0)
            for box in blocks(line, f"{W}tc"):
                cell = owner = row, column
                joined = box.find(f"{W}tcPr/{W}vMerge")
                if joined is not None and joined.get(f"{W}val") != "restart":
                    owner = grid.merged_into[cell] = grid.merged_into.get(
                        (row - 1, column), (row - 1, column)
                    )
                else:
                    self._put(grid, cell, Slot(blocks(box, f"{W}p")))
                span = _number(box, f"{W}tcPr/{W}gridSpan", 1)
                grid.merged_into |= {(row, column + extra): owner for extra in range(1, span)}
                column += span
                for inner in blocks(box, f"{W}tbl"):
                    self._table(inner)
                if len(grid.merged_into) > MAX_CELLS:
                    raise InvalidRequest(f"The document has more than {MAX_CELLS:,} cells.")
        # "Yes / No" in a header is a heading, though further down it would be a choice to make.
        for (row, column), options in list(grid.choices.items()):
            if row == 0 and not any("?" in text for (r, _), text in grid.cells.items() if r == 0):
                grid.cells.setdefault((row, column), "/".join(options))

    def _text(self) -> Grid:
        grid = Grid(TEXT, {(0, 0): "Question", (0, 1): "Answer", (0, 2): "Comments"}, open_cells=set())
        assert grid.open_cells is not None
        for row, asked in enumerate(self._asked, 1):
            answer, detail = _places(asked)
            grid.cells[row, 0] = "\n".join(map(text_of, asked.paragraphs))
            for column, slot in ((1, answer), (2, detail)):
                if slot:
                    self._put(grid, (row, column), slot)
            if not answer or (answer.choices and not detail):
                cell = row, 2 if answer else 1
                self.new_lines[cell] = asked.paragraphs[0], (answer or asked).paragraphs[-1]
                grid.open_cells.add(cell)
        return grid


def _places(asked: _Asked) -> tuple[Slot | None, Slot | None]:
    """Where a question's answer and its comment are, or go. What comes before "Answer:" is still asking."""
    below = asked.below
    texts = [text_of(paragraph).strip() for paragraph in below]
    labelled = next((n for n, text in enumerate(texts) if ANSWER_LABEL.match(text)), None)
    first = next((n for n, text in enumerate(texts) if text), 0)
    begins = below and (leading_short(texts[first]) or Slot([below[first]]).choices)
    start = labelled if labelled is not None else first if begins else 0
    asked.paragraphs += [p for p, text in zip(below[:start], texts, strict=False) if text]
    comment = next((n for n, text in enumerate(texts) if n >= start and DETAIL_LABEL.match(text)), len(below))

    def slot(begin: int, limit: int, label: re.Pattern[str]) -> Slot | None:
        if begin >= limit or below[begin].find(f".//{W}sectPr") is not None:
            return None
        end = begin + 1
        boxes = bool(Slot([below[begin]], label).choices)
        while texts[begin] and end < limit and texts[end] and (not boxes or Slot([below[end]]).choices):
            end += 1
        return Slot(below[begin:end], label)

    answer = slot(start, comment, ANSWER_LABEL)
    if answer and answer.choices and comment == len(below):
        after = start + len(answer.paragraphs)
        comment = after if texts[after:] and texts[after] and answer.text else comment
    return answer, slot(comment, len(below), DETAIL_LABEL)


def _number(element: Element, path: str, default: int) -> int:
    found = element.find(path)
    return default if found is None else min(int(found.get(f"{W}val", default)), MAX_COLUMNS)


def _add_line(question: Element, after: Element, text: str) -> None:
    """In the question's font and under its text, but outside its numbering."""
    line = after.makeelement(f"{W}p")
    indent = question.find(f"{W}pPr/{W}ind")
    left = "360" if indent is None else indent.get(f"{W}left") or indent.get(f"{W}start", "360")
    layout = etree.SubElement(line, f"{W}pPr")
    layout.extend(deepcopy(spacing) for spacing in question.iterfind(f"{W}pPr/{W}spacing"))
    etree.SubElement(layout, f"{W}ind", {f"{W}left": left})
    run = etree.SubElement(line, f"{W}r")
    run.append(plain_font(question))
    set_text(run, text)
    after.addnext(line)
