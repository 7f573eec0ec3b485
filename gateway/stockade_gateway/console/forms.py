"""A page's form. What was typed stays in it, and each fault is shown beside its field."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from typing import Annotated, Generic, TypeVar

from fastapi import Request
from pydantic import BaseModel, BeforeValidator, Field, ValidationError, ValidationInfo, field_validator

from stockade_gateway.console.loading import Part
from stockade_gateway.console.rendering import Text
from stockade_protos.audit.v1.log_pb2 import EventFilter
from stockade_services.errors import InvalidArgument, NotFound

F = TypeVar("F", bound=BaseModel)
_FAULTS = {
    "string_too_long": "This is too long.",
    "literal_error": "Choose one from the list.",
}


def _moment(text: str, days_past_a_date: int) -> datetime:
    text = text.upper().removesuffix("UTC").strip()
    with suppress(ValueError, OverflowError):
        return datetime.combine(date.fromisoformat(text) + timedelta(days_past_a_date), time(), UTC)
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError("Write a date or a time, such as 2026-11-30 or 2026-11-30 14:05.") from None


class Span(BaseModel):
    """As the command's `--from` and `--to`: a date at the end is included, and a time is not."""

    start: Annotated[datetime | None, BeforeValidator(partial(_moment, days_past_a_date=0))] = Field(
        None, alias="from"
    )
    end: Annotated[datetime | None, BeforeValidator(partial(_moment, days_past_a_date=1))] = Field(
        None, alias="to"
    )

    @field_validator("end")
    @classmethod
    def _after_start(cls, end: datetime, info: ValidationInfo) -> datetime:
        if (start := info.data.get("start")) and end <= start:
            raise ValueError("This must be later than From.")
        return end

    def bounding(self, where: EventFilter) -> EventFilter:
        for edge, moment in ((where.from_time, self.start), (where.to_time, self.end)):
            if moment:
                edge.FromDatetime(moment)
        return where


class Search(BaseModel):
    q: Text = ""

    def finds(self, *texts: object) -> bool:
        return self.q.casefold() in "\n".join(str(text) for text in texts if text).casefold()


@dataclass
class Filled(Generic[F]):
    typed: Mapping[str, str]
    value: F | None = None
    """None if a field is wrong."""
    faults: dict[str, str] = field(default_factory=dict)

    def blame(self, name: str, part: Part[object]) -> None:
        """If a service refused what was typed, say so beside this field."""
        if isinstance(part.error, InvalidArgument | NotFound):
            self.faults[name] = part.error.message

    def status(self, part: Part[object] | None = None) -> int:
        return part.error.http_status if part and part.error else 400 if self.faults else 200


def filled(request: Request, form: type[F]) -> Filled[F]:
    names = (about.alias or name for name, about in form.model_fields.items())
    typed = {name: text for name in names if (text := request.query_params.get(name, "").strip())}
    try:
        return Filled(typed, form.model_validate(typed))
    except ValidationError as error:
        faults = {
            str(fault["loc"][0]): _FAULTS.get(fault["type"], fault["msg"].removeprefix("Value error, "))
            for fault in error.errors()
        }
        return Filled(typed, None, faults)
