"""A review as a workbook: the open questions with their candidates, and a column for each decision."""

import io
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import openpyxl
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from stockade.answers.deciding import Claim, Knowledge
from stockade.answers.documents.grid import Grid
from stockade.answers.documents.opening import read_document
from stockade.answers.documents.package import xml_text
from stockade.answers.documents.xlsx import height_for
from stockade.answers.learning import Open, Source, accepted, own_word
from stockade.answers.library import Answer
from stockade.answers.questions import Reply
from stockade.answers.wording import digest, plain, short_of
from stockade.errors import InvalidRequest

_COLUMNS = {
    "Where": 16,
    "Question": 48,
    "Suggestion 1": 64,
    "Decision": 12,
    "Your Yes or No": 10,
    "Your answer": 40,
    "Suggestion 2": 64,
    "Suggestion 3": 64,
    "Why it is open": 30,
    "Key": 10,
}
_THEIRS = ("Decision", "Your Yes or No", "Your answer")
_DECISIONS = ("accept", "flip", "edit", "skip", "accept 2", "flip 2", "accept 3", "flip 3")


def described(claim: Claim) -> str:
    reply = claim.reply
    said = " ".join(filter(None, (reply.cell or (reply.short and f"{reply.short}."), reply.text)))
    return f"{said}\n({claim.entry.id}, for: {claim.asked_as})"


def _key(item: Open) -> str:
    """Names the question, and each suggestion as it was shown."""
    return " ".join([f"k{item.question.place}", *(digest(described(it)) for it in item.candidates)])


def write(items: Sequence[Open]) -> bytes:
    book = openpyxl.Workbook()
    sheet = book.worksheets[0]
    sheet.title, sheet.freeze_panes = "Review", "C2"
    sheet.page_setup.orientation = "landscape"
    rows = [{name: name for name in _COLUMNS}]
    for item in items:
        question = item.question
        rows.append(
            {
                "Where": f"{question.grid.name}, {question.ref or f'row {question.row + 1}'}",
                "Question": question.text,
                "Why it is open": item.decision.outcome,
                "Key": _key(item),
            }
            | {f"Suggestion {number}": described(claim) for number, claim in enumerate(item.candidates, 1)}
        )
    wrapped, theirs = Alignment(wrap_text=True, vertical="top"), PatternFill("solid", fgColor="FFF8DC")
    for column, (name, width) in enumerate(_COLUMNS.items(), 1):
        letter = get_column_letter(column)
        sheet.column_dimensions[letter].width, sheet.column_dimensions[letter].hidden = width, name == "Key"
        for number, row in enumerate(rows, 1):
            cell = sheet.cell(number, column, xml_text(row.get(name, ""))[:32767] or None)
            cell.alignment = wrapped
            if cell.value:
                cell.data_type = "s"  # A question may start with "=".
            if name in _THEIRS:
                cell.fill = theirs
        sheet.cell(1, column).font = Font(bold=True)
        if options := {"Decision": _DECISIONS, "Your Yes or No": ("Yes", "No", "N/A")}.get(name):
            choices = DataValidation(type="list", formula1=f'"{",".join(options)}"', allow_blank=True)
            choices.add(f"{letter}2:{letter}{len(rows) + 1}")
            sheet.add_data_validation(choices)
    for number, row in enumerate(rows, 1):
        sheet.row_dimensions[number].height = max(
            height_for(row[name], _COLUMNS[name]) for name in row if name != "Key"
        )
    out = io.BytesIO()
    book.save(out)
    return out.getvalue()


def read(
    path: Path, items: Sequence[Open], settled: set[str], knowledge: Knowledge, source: Source
) -> list[Answer]:
    """`settled` has the places of questions that are no longer open. One fault refuses all of it."""
    grid = next((grid for grid in read_document(path).grids if "Key" in grid.cells.values()), Grid(""))
    rows = grid.rows()
    header = next((number for number, cells in rows.items() if "Decision" in cells.values()), None)
    if header is None:
        raise InvalidRequest(f"{path} is not a review sheet. Make one with --export.")
    by_place = {item.question.place: item for item in items}
    names = {text: column for (row, column), text in grid.cells.items() if row == header}
    answers = []
    for number in (number for number in rows if number > header):
        row = {name: grid.cells.get((number, names.get(name, -1)), "").strip() for name in _COLUMNS}
        place = row["Key"].partition(" ")[0].removeprefix("k")
        if place in settled or plain(row["Decision"]) == "skip" or not any(row[name] for name in _THEIRS):
            continue
        try:
            answers.append(_answer(row, by_place.get(place), knowledge, source))
        except InvalidRequest as error:
            raise InvalidRequest(
                f"Row {number + 1} of {path}: {error.message} Nothing was changed."
            ) from None
    return answers


def _answer(row: Mapping[str, str], item: Open | None, knowledge: Knowledge, source: Source) -> Answer:
    if not item or plain(row["Question"]) != plain(xml_text(item.question.text)):
        raise InvalidRequest(
            f"its question is not one of {source.name}, or its row has been mixed with another."
        )
    decision, short, text = (
        " ".join(row["Decision"].casefold().split()),
        row["Your Yes or No"],
        row["Your answer"],
    )
    if decision in ("", "edit"):
        if (short and not short_of(short)) or not (short or text):
            raise InvalidRequest("an edit needs Yes, No or N/A, or your answer, or both.")
        return own_word(item.question, Reply(short_of(short), text), source)
    if decision.removesuffix(" 1") not in _DECISIONS:
        raise InvalidRequest(f"{row['Decision']!r} is not one of {', '.join(_DECISIONS)}.")
    if short or text:
        raise InvalidRequest(
            f"it says {decision}, and also has an answer of its own. Choose edit, or clear that."
        )
    verb, _, number = decision.partition(" ")
    shown = row["Key"].split()[int(number or 1) :][:1]
    offered = chain(item.candidates, knowledge.every_candidate(item.question))  # They may rank otherwise now.
    claim = next((claim for claim in offered if [digest(described(claim))] == shown), None)
    if not claim:
        raise InvalidRequest(
            "that suggestion is not there, or the library has changed it. Export the review again."
        )
    if plain(row[f"Suggestion {number or 1}"]) != plain(xml_text(described(claim))):
        raise InvalidRequest(
            'the suggestion was rewritten. Put new text under "Your answer", and choose edit.'
        )
    return accepted(item.question, claim, source, flip=verb == "flip")
