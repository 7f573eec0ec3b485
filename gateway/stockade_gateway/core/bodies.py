"""The bases of request and response models, and the bounds that every request keeps."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from stockade_services.errors import InvalidArgument

MAX_NESTING = 32
MAX_FIELDS = 100
MAX_LINES = 5000
MAX_VALUES = 20_000
"""In one request, over all its lists and maps. A value costs far more to parse and check than a byte does."""
TOO_MANY_VALUES = f"A request's body can hold {MAX_VALUES:,} values in all. Upload larger content as a file."
_MAX_NUMBER_CHARACTERS = 32 * MAX_VALUES
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Body(BaseModel):
    """Refuses unknown fields, and text that a database, a command line or protobuf cannot carry.

    Give each list and map a `max_length`. It is checked before the items are, which pydantic does not do.
    """

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    may_hold_nul: ClassVar[frozenset[str]] = frozenset()

    @model_validator(mode="before")
    @classmethod
    def _check_sizes_and_text(cls, data: Any) -> Any:
        if isinstance(data, dict):
            if len(data) > MAX_FIELDS:
                raise ValueError(f"An object can have at most {MAX_FIELDS} fields")
            for name, value in data.items():
                if isinstance(value, dict | list) and len(value) > (
                    most := _bounds(cls).get(name, MAX_VALUES)
                ):
                    raise ValueError(f"{name[:64]} can have at most {most} items, not {len(value)}")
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


def has_too_many_values(document: str | bytes) -> bool:
    """Of a JSON text, without parsing it. One that is not JSON is left for the parser to refuse."""
    if len(document) <= MAX_VALUES:
        return False
    if isinstance(document, bytes):
        with suppress(UnicodeDecodeError):
            return has_too_many_values(document.decode(json.detect_encoding(document), "surrogatepass"))
        return False
    most_quotes = 4 * MAX_VALUES  # A name and a value have two each.
    pieces = document.replace("\\\\", "").replace('\\"', "").split('"', most_quotes + 1)
    outside_strings = "".join(pieces[::2])
    return (
        len(pieces) > most_quotes + 1
        or sum(map(outside_strings.count, ",[{")) > MAX_VALUES
        or len(outside_strings) - outside_strings.count(" ") > _MAX_NUMBER_CHARACTERS
    )


def check_lines(text: str, what: str) -> None:
    """For a file that comes as one string, and is read line by line."""
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InvalidArgument(f"{what} can have {MAX_LINES:,} lines.")


@cache
def _bounds(model: type[BaseModel]) -> dict[str, int]:
    """The most items of each field that is a list or a map, under its name and its alias."""
    return {
        name: form[bound]
        for by_alias in (True, False)
        for name, field in model.model_json_schema(by_alias)["properties"].items()
        for form in field.get("anyOf", [field])
        for bound in form.keys() & {"maxItems", "maxProperties"}
    }


def _check(name: str, value: object, forbidden: re.Pattern[str], depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"{name[:64]} is nested more than {MAX_NESTING} deep")
    if isinstance(value, str):
        if forbidden.search(value):
            raise ValueError(f"{name[:64]} holds a NUL or half of a surrogate pair")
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
