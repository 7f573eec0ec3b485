"""Moves fields between protobuf messages and the gateway's own types."""

from typing import Any, TypeVar

from google.protobuf.message import Message

M = TypeVar("M", bound=Message)


def given(message: Message) -> dict[str, Any]:
    """The fields that were set, by name."""
    return {field.name: value for field, value in message.ListFields()}


def message_of(kind: type[M], source: object, **overrides: Any) -> M:
    """A message whose fields are the source's attributes of the same names, but for `overrides`."""
    names = kind.DESCRIPTOR.fields_by_name
    return kind(**{name: overrides[name] if name in overrides else getattr(source, name) for name in names})
