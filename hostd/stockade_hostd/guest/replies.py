"""Turns what a guest says into checked messages and errors."""

import json
from typing import Any, TypeVar

from google.protobuf.message import Message

from stockade_guest.agent import failures
from stockade_guest.agent.wire import Json
from stockade_services import errors

M = TypeVar("M", bound=Message)

_MAX_ERROR_CHARACTERS = 600
_LAST_SECOND = 253402300799
_ERRORS: dict[str, tuple[type[errors.StockadeError], str]] = {
    failures.INVALID: (errors.InvalidArgument, "invalid_argument"),
    failures.NOT_FOUND: (errors.NotFound, "not_found_in_sandbox"),
    failures.EXISTS: (errors.AlreadyExists, "already_exists"),
    failures.CONFLICT: (errors.Conflict, "conflict"),
    failures.DENIED: (errors.PermissionDenied, "denied_in_sandbox"),
    failures.DISK_FULL: (errors.DiskFull, "disk_full"),
    failures.EXHAUSTED: (errors.Exhausted, "sandbox_limit_exceeded"),
    failures.REFUSED: (errors.Unavailable, "port_closed"),
}


def malformed(what: str) -> errors.Unavailable:
    return errors.Unavailable(f"The sandbox's agent sent {what}.", code="guest_protocol_error")


def parse(payload: bytes) -> Json:
    try:
        value = json.loads(payload)
    except (ValueError, RecursionError):
        raise malformed("something that is not JSON") from None
    if not isinstance(value, dict):
        raise malformed("JSON that is not an object")
    return value


def result_of(payload: bytes) -> Json:
    """The result in a closing frame. Raises the error that it holds instead."""
    match parse(payload):
        case {"result": dict(result)}:
            return result
        case {"error": {"kind": str(kind), "message": str(message)}}:
            error, code = _ERRORS.get(kind, (errors.StockadeError, "guest_error"))
            raise error(message[:_MAX_ERROR_CHARACTERS].encode(errors="replace").decode(), code=code)
    raise malformed("neither a result nor an error")


def build(kind: type[M], fields: Json) -> M:
    try:
        return kind(**fields)
    except (TypeError, ValueError, AttributeError, OverflowError):
        raise malformed(f"a malformed {kind.__name__}") from None


def clamp(timestamp: Any) -> None:
    """A file's time is whatever its owner set, and readers of a Timestamp refuse years past 9999."""
    timestamp.seconds = min(max(timestamp.seconds, 0), _LAST_SECOND)
    timestamp.nanos = min(max(timestamp.nanos, 0), 999_999_999)
