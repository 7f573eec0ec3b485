"""Which columns of a grid hold the questions, and which are meant for answers."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from stockade.answers.documents.grid import Grid
from stockade.answers.wording import Short, asks, is_number, leading_short, short_of

HEADER_ROWS = 100

_QUESTION = re.compile(r"\b(questions?|frage|pregunta|query)\b")
_QUESTION_TOO = re.compile(r"\b(requirements?|control|criteria|item|description)\b")
_LABEL = re.compile(r"\b(id|no|nr|num|number|ref|type|category|domain|title|weight|count|reason)\b|#|\?")
_CHOICE = re.compile(r"\b(y(es)? ?/ ?no?|yes or no|caiq answer)\b")
_ANSWER = re.compile(r"\b(answers?|responses?|reply|antwort|r[eé]ponse|respuesta)\b")
_DETAIL = re.compile(r"\b(implementation|comments?|notes?|details?|explanation|remarks?|additional info)")
_OWNER = re.compile(r"\b(ssrm|control ownership)\b")
_CUSTOMER = re.compile(r"\b(csc|customer) responsibilit")
_THEIRS = re.compile(
    r"\b(reviewer|assessor|auditor|analyst|internal|expected|preferred|compliant response|example|sample|"
    r"guidance|instructions?|csc|follow-up|(?:answer|response) (?:type|options?|format)|score)\b"
)

Row = Mapping[int, str]


@dataclass(frozen=True)
class Layout:
    """It holds from its header down to the next header."""

    header: int
    """-1 if there is none."""
    question: int
    answer: int
    detail: int | None = None
    owner: int | None = None
    customer: int | None = None
    marks: Mapping[Short, int] = field(default_factory=dict)
    """Where yes, no and not applicable each have a column."""
    only_choices: bool = False
    added: bool = False
    """The sheet had no column for answers, so `answer` is a new one."""


def find_layouts(grid: Grid) -> list[Layout]:
    rows = grid.rows()
    width = max((column for _, column in (*grid.cells, *grid.merged_into)), default=-1) + 1
    while width in grid.hidden_columns:
        width += 1
    asked = Counter(c for cells in rows.values() for c, text in cells.items() if "?" in text)
    likely = asked.most_common(1)[0][0] if asked else None
    found: list[Layout] = []
    bare: Layout | None = None
    for count, row in enumerate(rows):
        layout = _from_header(row, rows, found[-1].question if found else likely, width, bool(found))
        if layout and found and layout.marks and row <= found[-1].header + 2:
            continue  # The lower line of the header before it.
        if layout and layout.added:
            bare = bare or (layout if count < HEADER_ROWS else None)
        elif layout and (found or count < HEADER_ROWS):
            found.append(layout)
    if found or bare or likely is None:
        return found or ([bare] if bare else [])
    return [_without_header(grid, likely, width)]


def _without_header(grid: Grid, question: int, width: int) -> Layout:
    """The column beside the questions takes the answers, if it shows itself to be for them."""
    beside = question + 1
    texts = [text for (_, column), text in grid.cells.items() if column == beside]
    offered = any(column == beside for _, column in (*grid.choices, *(grid.open_cells or ())))
    if any(map(leading_short, texts)) or (offered and len(texts) < 2):
        return Layout(-1, question, beside)
    return Layout(-1, question, width, added=True)


def _from_header(
    row: int, rows: Mapping[int, Row], likely: int | None, width: int, again: bool
) -> Layout | None:
    """`again`: the questions have begun, so a row of them must not be taken for a header."""
    cells = rows[row]
    names = {column: " ".join(text.casefold().replace("_", " ").split()) for column, text in cells.items()}
    names = {column: name for column, name in names.items() if len(name) <= 80}

    def columns(wanted: re.Pattern[str], unwanted: re.Pattern[str] | None, after: int = -1) -> list[int]:
        fitting = [c for c, name in names.items() if c > after and wanted.search(name)]
        return [c for c in fitting if not (unwanted and unwanted.search(names[c]))]

    headed = columns(_QUESTION, _LABEL) or columns(_QUESTION_TOO, _LABEL)
    if likely and likely not in cells and headed[:1] == [likely - 1] and columns(_ANSWER, None, likely):
        headed = []  # A section's title, such as "Required questions", over the column of ids.
    question = headed[0] if headed else likely
    if question is None or (again and any(asks(text) or is_number(text) for text in cells.values())):
        return None
    if not headed and asks(cells.get(question, "")):
        return None
    choices, details = columns(_CHOICE, _THEIRS, question), columns(_DETAIL, _THEIRS, question)
    answers = [c for c in columns(_ANSWER, _THEIRS, question) if c not in details]
    if headed and not (choices or answers):  # They may stand to the left of the questions.
        choices, answers = ([c for c in columns(it, _THEIRS) if c < question] for it in (_CHOICE, _ANSWER))
    if headed and (choices or answers) and not details:
        details = [c for c in columns(_DETAIL, _THEIRS) if names[c] in ("comment", "comments")]
    below = rows.get(next((r for r in (row + 1, row + 2) if r in rows), -1), {})
    marks = _marks(cells, question) or _marks(_subheads(rows, row, question), question)
    answer = min(marks.values()) if marks else next(iter(choices or answers or details), None)
    if answer is None:
        is_title = not headed or len(names[question].split()) > 2
        return None if is_title else Layout(row, question, width, added=True)
    if again or not headed:
        plain_heading = marks or (answer not in details and len(names[answer].split()) <= 3)
        if not plain_heading or not (headed or below):
            return None
    others = [c for c in (*details, *(answers if choices else ())) if c != answer and c not in marks.values()]
    owner, customer = (next(iter(columns(role, None, question)), None) for role in (_OWNER, _CUSTOMER))
    layout = Layout(row, question, answer, next(iter(others), None), owner, customer, marks)
    return replace(layout, only_choices=bool(choices or marks))


def _subheads(rows: Mapping[int, Row], header: int, question: int) -> Row:
    """A header's lower lines, as where "Answers" stands over "Yes" and "No"."""
    lines: dict[int, str] = {}
    for row in (header + 1, header + 2):
        if question in rows.get(row, {}):
            break
        lines |= rows.get(row, {})
    return lines


def _marks(cells: Row, question: int) -> dict[Short, int]:
    marks = {
        short: c for c, text in reversed(list(cells.items())) if c > question and (short := short_of(text))
    }
    return marks if "Yes" in marks and "No" in marks and abs(marks["Yes"] - marks["No"]) <= 2 else {}
