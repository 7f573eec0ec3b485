"""An xlsx questionnaire.

Saving through a spreadsheet library drops what it does not model, such as logos, charts and some drop-down
lists. So the cells are edited in the sheet's own XML, and every other part of the file is copied as it is.
"""

import io
import posixpath
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import openpyxl
from lxml import etree
from openpyxl.utils import get_column_letter, range_boundaries
from openpyxl.utils.cell import coordinate_to_tuple

from stockade.answers.grid import MAX_CELLS, Cell, Grid
from stockade.errors import InvalidRequest

MAX_UNPACKED_BYTES = 100 << 20
MAX_COLUMNS = 256
_MAIN = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
_PARSER = etree.XMLParser(resolve_entities=False, no_network=True)

Element = etree._Element


class XlsxDocument:
    def __init__(self, name: str, data: bytes) -> None:
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(data))
            if sum(member.file_size for member in self._zip.infolist()) > MAX_UNPACKED_BYTES:
                raise InvalidRequest(f"{name} unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB.")
            self._parts = self._sheet_parts()
            with warnings.catch_warnings(action="ignore"):
                book = openpyxl.load_workbook(io.BytesIO(data), read_only=True)
                self.grids = [
                    self._grid(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"
                ]
        except (zipfile.BadZipFile, KeyError, ValueError, TypeError, OSError, SyntaxError) as error:
            raise InvalidRequest(f"{name} is not a readable xlsx workbook ({error}).") from None

    def _xml(self, part: str) -> Element:
        return etree.fromstring(self._zip.read(part), _PARSER)

    def _sheet_parts(self) -> dict[str, str]:
        targets = {link.get("Id"): link.get("Target", "") for link in self._xml("xl/_rels/workbook.xml.rels")}
        return {
            sheet.get("name", ""): posixpath.normpath(posixpath.join("/xl", targets[sheet.get(_RELATION)]))[
                1:
            ]
            for sheet in self._xml("xl/workbook.xml").iter(f"{_MAIN}sheet")
        }

    def _grid(self, sheet: Any) -> Grid:
        grid = Grid(sheet.title)
        sheet.reset_dimensions()  # Some programs state a size that is too small.
        for row, values in enumerate(sheet.iter_rows(values_only=True)):
            grid.cells |= {(row, c): str(v) for c, v in enumerate(values) if v is not None and str(v).strip()}
            if len(grid.cells) > MAX_CELLS:
                raise InvalidRequest(f"The sheet {sheet.title} has more than {MAX_CELLS:,} cells.")
        rows = max((row for row, _ in grid.cells), default=0) + 1
        root = self._xml(self._parts[sheet.title])
        budget = iter(range(MAX_CELLS))
        for merge in root.iter(f"{_MAIN}mergeCell"):
            cells = [cell for cell, _ in zip(_cells(merge.get("ref", ""), rows), budget, strict=False)]
            grid.merged_into |= dict.fromkeys(cells[1:], cells[0])
        for rule in root.iter("{*}dataValidation"):
            if rule.get("type") == "list":
                listed = rule.findtext("{*}formula1") or ""
                offered = listed.strip('"').split(",") if listed.startswith('"') else []
                for area in (rule.get("sqref") or rule.findtext("{*}sqref") or "").split():
                    grid.choices |= {
                        cell: offered for cell, _ in zip(_cells(area, rows), budget, strict=False)
                    }
        if next(budget, None) is None:
            raise InvalidRequest(
                f"The merges and lists of {sheet.title} cover more than {MAX_CELLS:,} cells."
            )
        return grid

    def with_text(self, edits: Mapping[str, Mapping[Cell, str]]) -> bytes:
        parts = {self._parts[name]: cells for name, cells in edits.items() if cells}
        out = io.BytesIO()
        with zipfile.ZipFile(out, "w") as copy:
            for member in self._zip.infolist():
                cells = parts.get(member.filename)
                content = _edited(self._xml(member.filename), cells) if cells else self._zip.read(member)
                copy.writestr(
                    zipfile.ZipInfo(member.filename, member.date_time), content, zipfile.ZIP_DEFLATED
                )
        return out.getvalue()


def _cells(area: str, rows: int) -> Iterator[Cell]:
    left, top, right, bottom = range_boundaries(area)
    for row in range((top or 1) - 1, min(bottom or rows, rows)):
        for column in range((left or 1) - 1, min(right or MAX_COLUMNS, MAX_COLUMNS)):
            yield row, column


def _edited(root: Element, cells: Mapping[Cell, str]) -> bytes:
    rows: dict[int, Element] = {}
    number = 0
    for row in root.iter(f"{_MAIN}row"):
        number = int(row.get("r", number + 1))
        rows[number] = row
    for (row_index, column), text in cells.items():
        cell = _cell(root, rows[row_index + 1], row_index + 1, column + 1)
        cell[:] = []
        cell.set("t", "inlineStr")  # Text of this type is never read as a formula.
        printable = "".join(c for c in text if c.isprintable() or c == "\n")
        etree.SubElement(etree.SubElement(cell, f"{_MAIN}is"), f"{_MAIN}t").text = printable[:32767]
    for size in root.findall(f"{_MAIN}dimension"):
        left, top, right, bottom = (edge or 1 for edge in range_boundaries(size.get("ref", "A1")))
        right = max(right, *(column + 1 for _, column in cells))
        size.set("ref", f"{get_column_letter(left)}{top}:{get_column_letter(right)}{bottom}")
    return etree.tostring(root, xml_declaration=True, encoding="UTF-8", standalone=True)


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
    spanning = (c for c in root.iter(f"{_MAIN}col") if int(c.get("min", 0)) <= column <= int(c.get("max", 0)))
    if style := row.get("s") or next((c.get("style") for c in spanning), None):
        cell.set("s", style)
    row.insert(position, cell)
    return cell
