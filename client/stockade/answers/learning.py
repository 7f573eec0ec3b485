"""Turning what a person has answered, in a review or on an earlier sheet, into entries of the library."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

from stockade.answers.deciding import Claim, Decision, Knowledge
from stockade.answers.filling import Questionnaire
from stockade.answers.library import Answer
from stockade.answers.questions import Question, Reply
from stockade.answers.wording import OPPOSITE, digest
from stockade.errors import InvalidRequest


@dataclass(frozen=True)
class Source:
    name: str
    day: date


def _id(question: Question) -> str:
    return f"q-{digest(question.text) if question.stands_alone else question.place}"


def _entry(
    question: Question, source: Source, origin: Literal["imported", "confirmed"], **fields: object
) -> Answer:
    common = {
        "id": _id(question),
        "asked_as": [question.text],
        "ref": question.ref,
        "place": "" if question.stands_alone else question.place,
        "origin": origin,
        "source": source.name,
        "source_date": source.day,
        "last_verified": source.day,
    }
    return Answer.model_validate(common | fields)


def own_word(
    question: Question, reply: Reply, source: Source, origin: Literal["imported", "confirmed"] = "confirmed"
) -> Answer:
    said = {"short": reply.short, "cell": reply.cell, "owner": reply.owner, "customer": reply.customer}
    return _entry(question, source, origin, answer=reply.text, company=True, **said)


def accepted(question: Question, claim: Claim, source: Source, *, flip: bool = False) -> Answer:
    reply, entry = claim.reply, claim.entry
    if flip:
        if reply.short not in OPPOSITE or reply.cell:
            raise InvalidRequest("Only a plain Yes or No can be flipped. Edit this answer instead.")
        reply = replace(reply, short=OPPOSITE[reply.short])
    if entry.origin and not entry.checks:  # Copied, since a later import may replace that entry.
        return own_word(question, reply, source)
    note = reply.text.removesuffix(entry.text).strip()
    fields = {
        "same_as": entry.id,
        "when": entry.short,
        "short": reply.short,
        "caveats": [note] if note else [],
    }
    return _entry(question, source, "confirmed", **fields)


def imported(sheet: Questionnaire, source: Source, known: list[Answer]) -> list[Answer]:
    """Its answers, but for those to which the library has a later one."""
    dates = {answer.id: answer.source_date or date.min for answer in known}
    found = [
        own_word(question, reply, source, "imported")
        for question in sheet.questions
        if (reply := question.given())
    ]
    if not found:
        raise InvalidRequest(f"{source.name} has {len(sheet.questions)} questions, and no answer to any.")
    return [answer for answer in found if dates.get(answer.id, date.min) <= source.day]


@dataclass(frozen=True)
class Open:
    question: Question
    decision: Decision
    candidates: list[Claim]


def open_questions(sheet: Questionnaire, knowledge: Knowledge) -> list[Open]:
    """Those that a person can settle, with the ones that are wholly the company's last."""
    found = [
        Open(question, decision, knowledge.candidates(question, decision))
        for question, decision in zip(sheet.questions, sheet.decide(knowledge), strict=True)
        if decision.status in ("review", "company")
        or (decision.status == "false" and decision.claim and decision.claim.entry.origin)
    ]
    return sorted(
        found,
        key=lambda it: (
            it.decision.status == "company",
            it.decision.status == "company" and not it.decision.claim,
        ),
    )
