"""An xlsx questionnaire.

Saving through a spreadsheet library drops what it does not model, such as logos, charts and some drop-down
lists. So the cells are edited in the sheet's own XML, and every other part of the file is copied as it is.
"""

import io
import posixpath
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import openpyxl
from lxml import etree
from openpyxl.formula.translate import Translator
from openpyxl.utils import get_column_letter, range_boundaries
from openpyxl.utils.cell import coordinate_to_tuple

from stockade.answers.documents.grid import MAX_CELLS, Cell, Edits, Grid
from stockade.answers.documents.package import Element, Package, xml_text
from stockade.errors import InvalidRequest

WORKBOOK = "xl/workbook.xml"
MAX_COLUMNS = 256
_MAIN = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
_TRUE = ("1", "true")
_REFERENCE = re.compile(r"(?:'?([^!]+?)'?!)?([A-Z]{1,3}\d*(?::[A-Z]{1,3}\d*)?)")
_LOOKUP = re.compile(r'VLOOKUP\(([^,]+), ?([^,]+), ?(\d+), ?(?:0|FALSE)\)(?:&"")?')


class XlsxDocument:
    def __init__(self, package: Package) -> None:
        self._package = package
        workbook = package.xml(WORKBOOK)
        links = {link.get("Id"): link.get("Target", "") for link in package.xml("xl/_rels/workbook.xml.rels")}
        self._parts = {
            sheet.get("name", ""): posixpath.normpath(posixpath.join("/xl", links[sheet.get(_RELATION)]))[1:]
            for sheet in workbook.iter(f"{_MAIN}sheet")
        }
        self._names = {name.get("name"): name.text or "" for name in workbook.iter(f"{_MAIN}definedName")}
        self._areas: dict[tuple[str, str], list[dict[int, str]]] = {}
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(package.data), read_only=True, data_only=True)
            self._all = {sheet.title: _shown(sheet) for sheet in book.worksheets}
        self.grids = [self._all[sheet.title] for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for grid in self.grids:
            root = package.xml(self._parts[grid.name])
            self._read_formulas(grid, root)
            self._read_form(grid, root)

    def _area(self, sheet: str, reference: str) -> list[dict[int, str]]:
        """The rows of a range that have text, each by its columns from the range's left edge."""
        reference = self._names.get(reference, reference).replace("$", "")
        found = _REFERENCE.fullmatch(reference)
        grid = found and self._all.get((found[1] or sheet).replace("''", "'"))
        if not (found and grid and re.search(r"[\d:]", found[2])):
            return []
        left, top, right, bottom = range_boundaries(found[2])
        left, top = (left or 1) - 1, (top or 1) - 1
        if ":" not in found[2]:
            return [{0: grid.cells[top, left]}] if (top, left) in grid.cells else []
        if (grid.name, found[2]) not in self._areas:
            rows: dict[int, dict[int, str]] = {}
            for (row, column), text in grid.cells.items():
                if top <= row < (bottom or MAX_CELLS) and left <= column < (right or MAX_CELLS):
                    rows.setdefault(row, {})[column - left] = text
            self._areas[grid.name, found[2]] = list(rows.values())
        return self._areas[grid.name, found[2]]

    def _read_formulas(self, grid: Grid, root: Element) -> None:
        """Programs that do not calculate save no value. References and exact look-ups are then followed."""
        shared: dict[str | None, tuple[str, str]] = {}
        for formula in root.iterfind(f"{_MAIN}sheetData/*/{_MAIN}c[@r]/{_MAIN}f"):
            holder = next(formula.iterancestors())
            name = holder.get("r", "")
            grid.formulas.add(cell := _position(name))
            if formula.text and formula.get("si"):
                shared[formula.get("si")] = formula.text, name
            if cell in grid.cells or holder.get("t") == "str":
                continue
            text = formula.text or ""
            if not text and (first := shared.get(formula.get("si"))):
                text = Translator(f"={first[0]}", first[1]).translate_formula(name)[1:]
            if value := self._followed(grid.name, text):
                grid.cells[cell] = value

    def _followed(self, sheet: str, formula: str) -> str | None:
        lookup = _LOOKUP.fullmatch(formula)
        value = next((row.get(0) for row in self._area(sheet, lookup[1] if lookup else formula)), None)
        if not (lookup and value):
            return value
        rows = self._area(sheet, lookup[2])
        return next((row.get(int(lookup[3]) - 1) for row in rows if row.get(0) == value), None)

    def _read_form(self, grid: Grid, root: Element) -> None:
        """Merged cells, drop-down lists, hidden columns and protection."""
        rows = max((row for row, _ in grid.cells), default=0) + 1
        left = MAX_CELLS

        def cells(area: str) -> list[Cell]:
            nonlocal left
            found = list(islice(_cells(area, rows), left + 1))
            if (left := left - len(found)) < 0:
                raise InvalidRequest(f"The merges and lists of {grid.name} cover over {MAX_CELLS:,} cells.")
            return found

        for merge in root.iter(f"{_MAIN}mergeCell"):
            if merged := cells(merge.get("ref", "")):
                grid.merged_into |= dict.fromkeys(merged[1:], merged[0])
        for rule in root.iter("{*}dataValidation"):
            if rule.get("type") == "list":
                listed = "".join(
                    text for part in rule.iter("{*}formula1") for text in part.itertext()
                ).strip()
                elsewhere = [text for row in self._area(grid.name, listed) for text in row.values()]
                offered = listed.strip('"').split(",") if listed.startswith('"') else elsewhere
                for area in (rule.get("sqref") or rule.findtext("{*}sqref") or "").split():
                    grid.choices |= dict.fromkeys(cells(area), offered)
        styles: dict[int, str | None] = {}
        for span in root.iter(f"{_MAIN}col"):
            columns = range(int(span.get("min", 1)) - 1, min(int(span.get("max", 0)), MAX_COLUMNS))
            styles |= dict.fromkeys(columns, span.get("style"))
            grid.hidden_columns.update(columns if span.get("hidden") in _TRUE else ())
        if any(lock.get("sheet") in _TRUE for lock in root.iter(f"{_MAIN}sheetProtection")):
            grid.open_cells = self._unlocked(root, styles, {row for row, _ in grid.cells})

    def _unlocked(self, root: Element, columns: Mapping[int, str | None], used: set[int]) -> set[Cell]:
        formats = self._package.xml("xl/styles.xml").iterfind(f"{_MAIN}cellXfs/{_MAIN}xf")
        free = {
            str(number)
            for number, style in enumerate(formats)
            if any(lock.get("locked") in ("0", "false") for lock in style.iter(f"{_MAIN}protection"))
        }
        unlocked = {(row, column) for column, style in columns.items() if style in free for row in used}
        for cell in root.iterfind(f"{_MAIN}sheetData/*/{_MAIN}c[@r]"):
            (unlocked.add if cell.get("s", "0") in free else unlocked.discard)(_position(cell.get("r", "")))
        return unlocked

    def with_text(self, edits: Edits) -> bytes:
        changed = {
            self._parts[name]: _edited(self._package.xml(self._parts[name]), cells)
            for name, cells in edits.items()
            if cells
        }
        if changed and any(grid.formulas for grid in self.grids):
            # The saved results of formulas, such as a score, are from before the answers.
            workbook = self._package.xml(WORKBOOK)
            for calculation in workbook.iter(f"{_MAIN}calcPr"):
                if calculation.get("fullCalcOnLoad") not in _TRUE:
                    calculation.set("fullCalcOnLoad", "1")
                    changed[WORKBOOK] = workbook
        return self._package.with_parts(changed)


def _shown(sheet: Any) -> Grid:
    grid = Grid(sheet.title)
    sheet.reset_dimensions()  # Some programs state a size that is too small.
    for row, values in enumerate(sheet.iter_rows(values_only=True)):
        texts = {(row, c): str(v).replace("_x000D_", "") for c, v in enumerate(values) if v is not None}
        grid.cells |= {cell: text.removesuffix(" 00:00:00") for cell, text in texts.items() if text.strip()}
        if len(grid.cells) > MAX_CELLS or row > 2 * MAX_CELLS:
            raise InvalidRequest(f"The sheet {sheet.title} has more than {MAX_CELLS:,} cells.")
    return grid


def _position(name: str) -> Cell:
    row, column = coordinate_to_tuple(name)
    return row - 1, column - 1


def _cells(area: str, rows: int) -> Iterator[Cell]:
    left, top, right, bottom = range_boundaries(area)
    for row in range((top or 1) - 1, min(bottom or rows, rows)):
        for column in range((left or 1) - 1, min(right or MAX_COLUMNS, MAX_COLUMNS)):
            yield row, column


def _edited(root: Element, cells: Mapping[Cell, str]) -> Element:
    rows: dict[int, Element] = {}
    number = 0
    for row in root.iter(f"{_MAIN}row"):
        number = int(row.get("r", number + 1))
        rows[number] = row
    for (row_index, column), text in cells.items():
        cell = _cell(root, rows[row_index + 1], row_index + 1, column + 1)
        cell[:] = []
        cell.set("t", "inlineStr")  # Text of this type is never read as a formula.
        etree.SubElement(etree.SubElement(cell, f"{_MAIN}is"), f"{_MAIN}t").text = xml_text(text)[:32767]
        _make_room(root, rows[row_index + 1], column + 1, text)
    for size in root.findall(f"{_MAIN}dimension"):
        left, top, right, bottom = (edge or 1 for edge in range_boundaries(size.get("ref", "A1")))
        right = max(right, *(column + 1 for _, column in cells))
        size.set("ref", f"{get_column_letter(left)}{top}:{get_column_letter(right)}{bottom}")
    return root


def height_for(text: str, width: float) -> float:
    """About the points that text needs in a column so many characters wide, up to Excel's most."""
    lines = sum(len(textwrap.wrap(line, max(int(width), 8))) or 1 for line in text[:5000].split("\n"))
    return min(15 * lines, 409)


def _spans(root: Element, column: int) -> Iterator[Element]:
    spans = root.iterfind(f"{_MAIN}cols/{_MAIN}col")
    return (span for span in spans if int(span.get("min", 0)) <= column <= int(span.get("max", 0)))


def _make_room(root: Element, row: Element, column: int, text: str) -> None:
    """A row of fixed height would hide an answer's end, where its caveats are."""
    if height := row.get("ht"):
        width = next((float(span.get("width", 9)) for span in _spans(root, column)), 9)
        if (needed := height_for(text, width)) > float(height):
            row.set("ht", str(needed))


def _cell(root: Element, row: Element, number: int, column: int) -> Element:
    """The cell's element. One that is missing is made, in the style of its row or column."""
    row.attrib.pop("spans", None)
    position = at = 0
    for existing in row.findall(f"{_MAIN}c"):
        at = coordinate_to_tuple(name)[1] if (name := existing.get("r")) else at + 1
        if at == column:
            return existing
        position += at < column
    cell = row.makeelement(f"{_MAIN}c", {"r": f"{get_column_letter(column)}{number}"})
    if style := row.get("s") or next((c.get("style") for c in _spans(root, column)), None):
        cell.set("s", style)
    row.insert(position, cell)
    return cell
