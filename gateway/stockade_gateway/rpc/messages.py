"""Moves fields between protobuf messages and the gateway's own types."""

import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from google.protobuf.json_format import MessageToJson, ParseDict, SerializeToJsonError
from google.protobuf.message import Message
from pydantic import BaseModel

from stockade_services.errors import InvalidArgument

M = TypeVar("M", bound=Message)
CHUNK_BYTES = 1 << 20


def given(message: Message) -> dict[str, Any]:
    """The fields that were set, by name."""
    return {field.name: value for field, value in message.ListFields()}


def message_of(kind: type[M], source: object, **overrides: Any) -> M:
    """A message whose fields are the source's attributes of the same names, but for `overrides`."""
    names = kind.DESCRIPTOR.fields_by_name
    return kind(**{name: overrides[name] if name in overrides else getattr(source, name) for name in names})


def as_json(message: Message, **renamed: str) -> dict[str, Any]:
    """The fields that were set, as the HTTP face would get them."""
    try:
        text = MessageToJson(message, preserving_proto_field_name=True)
    except (ValueError, SerializeToJsonError):
        raise InvalidArgument("A time or a number in the request is out of range.") from None
    return {renamed.get(name, name): value for name, value in json.loads(text, parse_float=_number).items()}


def _number(text: str) -> float:
    """A Struct holds even whole numbers as floats."""
    return int(number) if (number := float(text)).is_integer() else number


def from_view(kind: type[M], view: BaseModel) -> M:
    """A message with those fields of an HTTP response that it has room for."""
    return ParseDict(view.model_dump(mode="json", exclude_none=True), kind(), ignore_unknown_fields=True)


def chunks(kind: Callable[..., M], document: bytes) -> Iterator[M]:
    """A client refuses a message of more than 4 MiB, unless it was told otherwise."""
    for start in range(0, len(document), CHUNK_BYTES):
        yield kind(chunk=document[start : start + CHUNK_BYTES])
