"""Reading `security-answers.yml`."""

import re
from collections import Counter
from datetime import date
from pathlib import Path
from typing import Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from stockade.answers.wording import Short
from stockade.errors import InvalidRequest
from stockade.text import decode_text

BUNDLED = Path(__file__).with_name("security-answers.yml")
MAX_BYTES = 20 << 20
MAX_DEPTH = 20
FORMAT = 2
MARKER = re.compile(r"^# stockade-answers (\d{1,9})\b", re.M)
"""A file without this line is of format 1."""
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# Format 1 shipped with these source files as its evidence. They move, so their packages now stand for them.
_FIRST_EVIDENCE = re.compile(
    r"stockade/verify/export\.py"
    r"|stockade_auditd/(controls/(access|clock_integrity|deletion|encryption|isolation|ttl)"
    r"|export|ocsf|records|signing)\.py"
    r"|stockade_gateway/(identity/(api_keys|authentication|operators)|sandboxes/catalog"
    r"|templates/(registry|scans))\.py"
    r"|stockade_guest/images/signing\.py|stockade_hostd/vmm/protocol\.py"
    r"|stockade_services/(announcement|events|tls)\.py"
)


class Answer(BaseModel):
    """`short` answers every yes-or-no question in `asked_as`. One put the other way is its own entry."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: str
    asked_as: list[str] = Field(min_length=1)
    ref: str = ""
    """The question's id on the sheet that it came from."""
    place: str = ""
    """The wording means this only where it stood, as "If so, how often?" does."""
    same_as: str = ""
    """The entry whose text and checks this one uses."""
    when: Short | None = None
    """That entry's `short`, when this one's was confirmed."""
    short: Short | None = None
    cell: str = ""
    """What the answer's own cell takes in place of `short`."""
    answer: str = ""
    caveats: list[str] = []
    owner: str = ""
    customer: str = ""
    """What is left for the customer to do."""
    volunteered: bool = False
    company: bool = False
    """Only the company can answer this. It stays blank until they write `answer`."""
    checks: list[str] = []
    period_days: int | None = Field(default=None, gt=0, le=3660)
    evidence: list[str] = []
    origin: Literal["imported", "confirmed"] | None = None
    source: str = ""
    source_date: date | None = None
    last_verified: date | None = None

    @field_validator("short", "when", mode="before")
    @classmethod
    def _bare_yes_or_no(cls, value: object) -> object:
        return ("Yes" if value else "No") if isinstance(value, bool) else value

    @field_validator("evidence", mode="before")
    @classmethod
    def _one_line(cls, value: object) -> object:
        return [part.strip() for part in value.split(";")] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.answered or self.company):
            raise ValueError("it needs an answer, or `company: true`")
        if self.same_as and (self.answer or self.checks):
            raise ValueError("with `same_as` it has no answer or checks of its own")
        return self

    @property
    def answered(self) -> bool:
        return bool(self.answer.strip() or self.same_as or (self.origin and (self.short or self.cell)))

    @property
    def text(self) -> str:
        whole = " ".join([self.answer, *self.caveats])
        return whole.strip() if self.origin else " ".join(whole.split())


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InvalidRequest(f"{path} is over {MAX_BYTES >> 20} MiB.")
    try:
        return decode_text(path.read_bytes())
    except ValueError as error:
        raise InvalidRequest(f"{path} is not readable text: {error}.") from None


def load(path: Path = BUNDLED) -> list[Answer]:
    return parse(read_text(path), path)


def read_yaml(text: str) -> object:
    depth = 0
    for event in yaml.parse(text, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent):
            raise yaml.YAMLError("aliases (*name) are not supported")
        if depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it nests more than {MAX_DEPTH} levels deep")
    return yaml.load(text, _LOADER)


def parse(text: str, path: Path) -> list[Answer]:
    if (marker := MARKER.search(text)) and int(marker[1]) > FORMAT:
        raise InvalidRequest(f"{path} is of format {marker[1]}, which needs a later Stockade.")
    try:
        entries = read_yaml(text)
    except (yaml.YAMLError, ValueError) as error:
        raise InvalidRequest(f"{path} is not valid YAML: {error}") from None
    if not isinstance(entries, list) or not entries:
        raise InvalidRequest(f"{path} must be a list of answers, each starting with `- id:`.")
    answers = [_answer(path, number, entry) for number, entry in enumerate(entries, 1)]
    if twice := [name for name, count in Counter(answer.id for answer in answers).items() if count > 1]:
        raise InvalidRequest(f"{path} has the id {twice[0]} more than once.")
    return answers


def _answer(path: Path, number: int, entry: object) -> Answer:
    try:
        answer = Answer.model_validate(entry)
    except ValidationError as error:
        name = entry.get("id", number) if isinstance(entry, dict) else number
        faults = "; ".join(f"{'.'.join(map(str, e['loc']))} {e['msg']}".strip() for e in error.errors())
        raise InvalidRequest(f"Answer {name} in {path} is not valid: {faults}.") from None
    evidence = [it.partition("/")[0] if _FIRST_EVIDENCE.fullmatch(it) else it for it in answer.evidence]
    return answer.model_copy(update={"evidence": evidence})
