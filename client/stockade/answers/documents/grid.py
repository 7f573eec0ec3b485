"""A sheet's cells, whatever its file format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

Cell = tuple[int, int]
"""Row and column, from 0."""
Edits = Mapping[str, Mapping[Cell, str]]
"""By the name of the grid."""

MAX_CELLS = 1_000_000


@dataclass
class Grid:
    name: str
    cells: dict[Cell, str] = field(default_factory=dict)
    """What is shown in those that are not empty."""
    merged_into: dict[Cell, Cell] = field(default_factory=dict)
    choices: dict[Cell, list[str]] = field(default_factory=dict)
    """What a cell's drop-down list or boxes offer. It is empty where the list cannot be read."""
    formulas: set[Cell] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    open_cells: set[Cell] | None = None
    """In a Word table or a protected sheet, the only cells that can be written."""

    def rows(self) -> dict[int, dict[int, str]]:
        rows: dict[int, dict[int, str]] = {}
        for (row, column), text in sorted(self.cells.items()):
            if column not in self.hidden_columns:
                rows.setdefault(row, {})[column] = text
        return rows

    def writable(self, cell: Cell) -> bool:
        return cell not in self.formulas and (self.open_cells is None or cell in self.open_cells)


class Document(Protocol):
    grids: list[Grid]

    def with_text(self, edits: Edits) -> bytes:
        """The file with text put into cells, and all else as it was."""
