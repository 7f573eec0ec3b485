"""The inventory as an xlsx workbook, with a sheet for each kind of asset."""

import io

from openpyxl import Workbook
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, Cell, WriteOnlyCell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

from stockade_evidence.entry import Json


def inventory_workbook(inventory: Json) -> bytes:
    book = Workbook(write_only=True)
    for name, rows in inventory.items():
        if not isinstance(rows, list):
            continue
        sheet = book.create_sheet(name.capitalize())
        flat = [_flat(row) for row in rows]
        columns = list(dict.fromkeys(column for row in flat for column in row))
        sheet.freeze_panes = "A2"
        for number, column in enumerate(columns, 1):
            widest = max(len(str(text)) for text in (column, *(row.get(column, "") for row in flat[:200])))
            sheet.column_dimensions[get_column_letter(number)].width = min(widest + 3, 60)
        header = [
            WriteOnlyCell(sheet, title.replace("_", " ")) for title in columns or ["None in this window"]
        ]
        for cell in header:
            cell.font = Font(bold=True)
        sheet.append(header)
        for row in flat:
            sheet.append([_filled(WriteOnlyCell(sheet), row.get(column)) for column in columns])
        if left_out := inventory["not_listed"].get(name):
            sheet.append([f"{left_out} more are not listed"])
    out = io.BytesIO()
    book.save(out)
    return out.getvalue()


def _flat(row: Json) -> Json:
    flat = {name: value for name, value in row.items() if not isinstance(value, dict)}
    nested = ((name, value) for name, value in row.items() if isinstance(value, dict))
    return flat | {f"{name}: {key}": item for name, value in nested for key, item in value.items()}


def _filled(cell: Cell, value: object) -> Cell:
    if value is None or isinstance(value, int | float):
        cell.value = value
    else:
        cell.value = ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value))
        cell.data_type = "s"  # openpyxl takes text that starts with = for a formula.
    return cell
