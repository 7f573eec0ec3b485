"""A CSV questionnaire. Rows that get no answer are written back byte for byte."""

import csv
import io
import re
from collections.abc import Iterator

from stockade.answers.documents.grid import MAX_CELLS, Edits, Grid
from stockade.answers.layout import find_layouts
from stockade.errors import InvalidRequest
from stockade.text import encoding_of

_DELIMITERS = ",;\t|"
_DECLARED = re.compile(r'"?sep=(.)"?[\r\n]', re.I)


class CsvDocument:
    def __init__(self, name: str, data: bytes) -> None:
        # A file of plain ASCII has shown no code page, and UTF-8 holds every answer.
        self._encoding = "utf-8" if data.isascii() and b"\0" not in data else encoding_of(data)
        try:  # A byte that the encoding lacks is carried through, so that its row comes back the same.
            text = self._text = data.decode(self._encoding, "surrogateescape")
        except UnicodeError as error:
            raise InvalidRequest(f"{name} is not readable text: {error}.") from None
        if "\0" in text:
            raise InvalidRequest(f"{name} is not an xlsx, docx or CSV file.")
        declared = _DECLARED.match(text)
        self._delimiter = declared[1] if declared else max(_DELIMITERS, key=self._fit)
        try:
            self._records = list(self._read(self._delimiter, text, strict=True))
        except csv.Error as error:
            raise InvalidRequest(f"{name} is not valid CSV: {error}") from None
        if sum(len(fields) for fields, _ in self._records) > MAX_CELLS:
            raise InvalidRequest(f"{name} has more than {MAX_CELLS:,} cells.")
        self.grids = [_grid(name, [fields for fields, _ in self._records])]

    def _fit(self, delimiter: str) -> tuple[bool, float]:
        """A delimiter that yields a header is best; then the one that gives most rows one width."""
        try:
            rows = [fields for fields, _ in self._read(delimiter, self._text[:200_000], strict=False)]
        except csv.Error:
            return False, 0
        layouts = find_layouts(_grid("", rows))
        widths = [len(fields) for fields in rows if len(fields) > 1]
        return any(it.header >= 0 and not it.added for it in layouts), max(
            map(widths.count, set(widths)), default=0
        )

    @staticmethod
    def _read(delimiter: str, text: str, *, strict: bool) -> Iterator[tuple[list[str], str]]:
        """Each record's fields, and its text."""
        lines = io.StringIO(text, newline="").readlines()
        reader = csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=True)
        start = 0
        try:
            for fields in reader:
                yield fields, "".join(lines[start : reader.line_num])
                start = reader.line_num
        except csv.Error as error:
            raise csv.Error(f"{error} in the row that starts on line {start + 1}.") from None

    def with_text(self, edits: Edits) -> bytes:
        changed: dict[int, list[str]] = {}
        for (row, column), text in edits.get(self.grids[0].name, {}).items():
            fields = changed.setdefault(row, list(self._records[row][0]))
            fields += [""] * (column + 1 - len(fields))
            # A spreadsheet would read these as the start of a formula.
            fields[column] = f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
        records = (
            self._written(changed[row], raw) if row in changed else raw
            for row, (_, raw) in enumerate(self._records)
        )
        try:
            return "".join(records).encode(self._encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            raise InvalidRequest(
                f"An answer has {error.object[error.start]!r}, which the file's encoding ({self._encoding}) "
                "lacks. Save the file as UTF-8 and try again."
            ) from None

    def _written(self, fields: list[str], raw: str) -> str:
        all_quoted = raw.startswith('"') and raw.rstrip("\r\n").endswith('"')
        out = io.StringIO()
        writer = csv.writer(
            out, delimiter=self._delimiter, quoting=csv.QUOTE_ALL if all_quoted else csv.QUOTE_MINIMAL
        )
        writer.writerow(fields)
        return out.getvalue().removesuffix("\r\n") + raw[len(raw.rstrip("\r\n")) :]


def _grid(name: str, rows: list[list[str]]) -> Grid:
    cells = {(r, c): text for r, fields in enumerate(rows) for c, text in enumerate(fields) if text.strip()}
    return Grid(name, {cell: text.encode(errors="replace").decode() for cell, text in cells.items()})
