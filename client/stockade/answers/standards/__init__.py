"""The standard questionnaires: who answers each question, by its id. The classes are model-labelled.

Their wording is their publishers', so only its digest is kept. That also shows when a buyer has changed it.
"""

from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from stockade.answers.library import read_yaml
from stockade.answers.wording import Short, digest


class Known(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    wording: str
    by: Literal["platform", "both", "company"]
    answer: str = ""
    """The library's entry that answers it, or the platform's part of it."""
    short: Short | None = None
    note: str = ""
    """What this question needs said beyond that entry."""
    checks: list[str] = []


class Standard(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    framework: str
    version: str
    questions: dict[str, Known]


@cache
def standards() -> list[Standard]:
    files = sorted(Path(__file__).parent.glob("*.yml"), reverse=True)
    return [Standard.model_validate(read_yaml(file.read_text("utf-8"))) for file in files]


def recognise(ref: str, question: str) -> tuple[Standard, Known] | None:
    for standard in standards():
        if (known := standard.questions.get(ref.upper())) and known.wording == digest(question):
            return standard, known
    return None
