"""A pandas DataFrame or Series as JSON, with every label and every digit."""

from __future__ import annotations

import math
import sys
from typing import Any

MAX_ROWS = 1000


def table_of(value: Any) -> dict[str, Any]:
    """The index comes first, as columns, unless it only counts the rows."""
    frame = value.head(MAX_ROWS)
    if frame.ndim == 1:
        frame = frame.to_frame("value" if value.name is None else _label(value.name))
    index = frame.index
    only_counts = (
        index.names == [None]
        and (index.dtype.kind in "iu" or not len(value))
        and value.index.equals(sys.modules["pandas"].RangeIndex(len(value)))
    )
    levels = [] if only_counts else [index.get_level_values(at) for at in range(index.nlevels)]
    unnamed = "index" if len(levels) == 1 else "level_{}"
    labels = [
        unnamed.format(at) if each.name is None else _label(each.name) for at, each in enumerate(levels)
    ]
    width = frame.shape[1]
    names = _distinct([*map(_label, frame.columns), *labels])
    # Column by column, since a row would turn its integers into floats.
    columns = [*levels, *(frame.iloc[:, at] for at in range(width))]
    cells = [[plain(cell) for cell in column.tolist()] for column in columns]
    return {
        "columns": names[width:] + names[:width],
        "rows": [[column[at] for column in cells] for at in range(len(frame))],
        "total_rows": len(value),
        "index_columns": len(levels),
        "column_axis": [plain(name) for name in frame.columns.names],
    }


def _label(label: Any) -> str:
    return str(tuple(map(plain, label)) if isinstance(label, tuple) else label)


def _distinct(names: list[str]) -> list[str]:
    """A repeated name gets a number, as `read_csv` gives it."""
    given = set(names)
    found: dict[str, None] = {}
    for name in names:
        candidate, number = name, 0
        while candidate in found or (number and candidate in given):
            number += 1
            candidate = f"{name}.{number}"
        found[candidate] = None
    return list(found)


def plain(cell: Any) -> Any:
    """What JSON has no exact form for becomes text."""
    numpy, pandas = sys.modules["numpy"], sys.modules["pandas"]
    if isinstance(cell, (numpy.bool_, numpy.number)) and not isinstance(cell, numpy.timedelta64):
        cell = cell.item()
    if isinstance(cell, dict):
        return dict(zip(_distinct([_label(key) for key in cell]), map(plain, cell.values())))  # noqa: B905
    if isinstance(cell, (list, tuple, set, frozenset)) or (isinstance(cell, numpy.ndarray) and cell.ndim):
        return [plain(each) for each in cell]
    if pandas.isna(cell) is True:
        return None
    if isinstance(cell, float) and math.isinf(cell):
        return "Infinity" if cell > 0 else "-Infinity"
    if isinstance(cell, (str, int, float)):
        return cell
    return cell.isoformat() if hasattr(cell, "isoformat") else str(cell)
