"""Filling a customer's questionnaire."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from stockade.answers.deciding import Decision, Knowledge, Status
from stockade.answers.documents.grid import Cell
from stockade.answers.documents.opening import read_document
from stockade.answers.questions import NoRoom, Question, find_questions
from stockade.answers.wording import Short

_SUMMARY: dict[Status, str] = {
    "filled": "filled",
    "review": "to review",
    "company": "for the company",
    "false": "false here",
    "answered": "already answered",
}


@dataclass(frozen=True)
class Row:
    sheet: str
    row: int
    id: str
    question: str
    status: Status
    filled: bool
    outcome: str
    short: Short | None
    match: str | None
    """The entry that answers it, or else the closest."""
    asked_as: str | None
    score: float | None


class Questionnaire:
    def __init__(self, path: Path) -> None:
        self._document = read_document(path)
        self.questions = find_questions(path, self._document)
        used = {question.grid.name for question in self.questions}
        self.skipped_sheets = [grid.name for grid in self._document.grids if grid.name not in used]

    def decide(self, knowledge: Knowledge) -> list[Decision]:
        return [_decide(question, knowledge) for question in self.questions]

    def filled(self, decisions: list[Decision]) -> bytes:
        edits: dict[str, dict[Cell, str]] = defaultdict(dict)
        for question, decision in zip(self.questions, decisions, strict=True):
            if decision.status == "filled" and decision.claim:
                layout = question.layout
                edits[question.grid.name] |= question.cells_for(decision.claim.reply)
                if layout.added and layout.header >= 0:
                    edits[question.grid.name][layout.header, layout.answer] = "Answer"
        return self._document.with_text(edits)

    def rows(self, decisions: list[Decision], knowledge: Knowledge) -> list[Row]:
        return [_row(*pair, knowledge) for pair in zip(self.questions, decisions, strict=True)]


def _decide(question: Question, knowledge: Knowledge) -> Decision:
    if question.given():
        return Decision("answered", "already answered")
    decision = knowledge.decide(question)
    if decision.status == "filled" and decision.claim:
        try:
            question.cells_for(decision.claim.reply)
        except NoRoom as why:
            return replace(decision, status="review", outcome=f"to review ({why})")
    return decision


def _row(question: Question, decision: Decision, knowledge: Knowledge) -> Row:
    claim, filled = decision.claim, decision.status == "filled"
    where = question.grid.name, question.row + 1, question.ref, question.text
    row = Row(*where, decision.status, filled, decision.outcome, None, None, None, None)
    if claim:
        short = claim.reply.short if filled else None
        return replace(row, short=short, match=claim.entry.id, asked_as=claim.asked_as, score=claim.score)
    if decision.status == "review" and (near := knowledge.closest(question)):
        return replace(row, match=near.answer.id, asked_as=near.asked_as, score=near.score)
    return row


def counts(decisions: list[Decision]) -> dict[str, int]:
    counted = Counter(decision.status for decision in decisions)
    return {status: counted[status] for status in _SUMMARY}


def summary(decisions: list[Decision]) -> str:
    counted = counts(decisions)
    parts = [f"{counted[it]} {words}" for it, words in _SUMMARY.items() if counted[it] or it != "answered"]
    return f"{len(decisions)} questions: {', '.join(parts)}."
