"""The bases of request and response models."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from stockade_services.errors import InvalidArgument

MAX_NESTING = 32
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Body(BaseModel):
    """Refuses unknown fields, and text that a database, a command line or protobuf cannot carry."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    may_hold_nul: ClassVar[frozenset[str]] = frozenset()

    @model_validator(mode="before")
    @classmethod
    def _check_text(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for name, value in data.items():
                _check("a field's name", name, _UNSTORABLE, 0)
                _check(name, value, _SURROGATE if name in cls.may_hold_nul else _UNSTORABLE, 0)
        return data

    @classmethod
    def parse(cls, **fields: Any) -> Self:
        """For a face that builds a request itself: a fault is an `InvalidArgument`."""
        try:
            return cls(**fields)
        except ValidationError as error:
            raise invalid(error.errors()) from None


class View(BaseModel):
    """A response that can be read off a row."""

    model_config = ConfigDict(from_attributes=True)


def _check(name: str, value: object, forbidden: re.Pattern[str], depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"{name} is nested more than {MAX_NESTING} deep")
    if isinstance(value, str):
        if forbidden.search(value):
            raise ValueError(f"{name} holds a NUL or half of a surrogate pair")
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _check(name, item, forbidden, depth + 1)


def invalid(faults: Iterable[Mapping[str, Any]]) -> InvalidArgument:
    """One sentence from pydantic's list of faults."""
    described = [_describe(fault) for fault in list(faults)[:5]]
    return InvalidArgument(f"The request is not valid. {'; '.join(described)}.")


def _describe(fault: Mapping[str, Any]) -> str:
    location = tuple(fault["loc"])
    if fault["type"] == "json_invalid":
        return f"The body is not JSON: {fault['ctx']['error']} at character {location[-1]}"
    if location == ("body",) and fault["type"] in ("missing", "model_attributes_type", "model_type"):
        return "Send a JSON object, with 'Content-Type: application/json'"
    where = ".".join(str(part)[:64] for part in (location[1:] if location[:1] == ("body",) else location))
    what = "This field is not known" if fault["type"] == "extra_forbidden" else fault["msg"]
    what = what.removeprefix("Value error, ").rstrip(".")
    return f"{where}: {what}" if where else str(what)
