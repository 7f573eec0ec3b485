"""Reading `security-answers.yml`."""

from collections import Counter
from collections.abc import Collection
from datetime import date
from pathlib import Path
from typing import Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from stockade.answers.text import Text
from stockade.errors import InvalidRequest

BUNDLED = Path(__file__).with_name("security-answers.yml")
MAX_BYTES = 2 << 20


class Answer(BaseModel):
    """`short` answers every yes-or-no question in `asked_as`, so word those the same way round."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: str
    asked_as: list[str] = Field(min_length=1)
    short: Literal["Yes", "No", "NA"] | None = None
    answer: str = ""
    caveats: list[str] = []
    volunteered: bool = False
    company: bool = False
    """Only the company can answer this. It stays blank until they write `answer`."""
    checks: list[str] = []
    evidence: list[str] = []
    last_verified: date | None = None

    @field_validator("short", mode="before")
    @classmethod
    def _bare_yes_or_no(cls, value: object) -> object:
        return ("Yes" if value else "No") if isinstance(value, bool) else value

    @field_validator("evidence", mode="before")
    @classmethod
    def _one_line(cls, value: object) -> object:
        return [part.strip() for part in value.split(";")] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _answered(self) -> Self:
        if not (self.answer.strip() or self.company):
            raise ValueError("it needs an answer, or `company: true`")
        return self

    @property
    def text(self) -> str:
        return " ".join(" ".join([self.answer, *self.caveats]).split())


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases (*name) are not supported")
        return super().compose_node(parent, index)


def load(path: Path = BUNDLED) -> list[Answer]:
    if path.stat().st_size > MAX_BYTES:
        raise InvalidRequest(f"{path} is over {MAX_BYTES >> 20} MiB.")
    try:
        entries = yaml.load(Text.decode(path.read_bytes()).text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"{path} is not valid YAML: {error}") from None
    if not isinstance(entries, list) or not entries:
        raise InvalidRequest(f"{path} must be a list of answers, each starting with `- id:`.")
    answers = [_answer(path, number, entry) for number, entry in enumerate(entries, 1)]
    if twice := [name for name, count in Counter(answer.id for answer in answers).items() if count > 1]:
        raise InvalidRequest(f"{path} has the id {twice[0]} more than once.")
    return answers


def _answer(path: Path, number: int, entry: object) -> Answer:
    try:
        return Answer.model_validate(entry)
    except ValidationError as error:
        name = entry.get("id", number) if isinstance(entry, dict) else number
        faults = "; ".join(f"{'.'.join(map(str, e['loc']))} {e['msg']}".strip() for e in error.errors())
        raise InvalidRequest(f"Answer {name} in {path} is not valid: {faults}.") from None


def stamp(path: Path, ids: Collection[str], today: date) -> None:
    """Set `last_verified` of these answers, and leave the rest of the file, comments too, as it is."""
    saved = Text.decode(path.read_bytes())
    text = saved.text
    root = yaml.compose(text, _Loader)
    for entry in reversed(root.value if root else []):
        fields = {key.value: (key, value) for key, value in entry.value}
        key, value = fields["id"]
        if value.value not in ids:
            continue
        if "last_verified" in fields:
            old = fields["last_verified"][1]
            start, end, new = old.start_mark.index, old.end_mark.index, f"{'' if old.value else ' '}{today}"
        else:
            separator = ", " if entry.flow_style else saved.newline + " " * key.start_mark.column
            start, end, new = key.start_mark.index, key.start_mark.index, f"last_verified: {today}{separator}"
        text = text[:start] + new + text[end:]
    path.write_bytes(saved.encode(text))
