"""One entry of a log: a header that is kept for good, and a salted body that can be erased.

The header is the Merkle leaf. It holds the body's hash, so it vouches for the body while the body
exists and reveals nothing of it afterwards.
"""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, Self

from stockade_evidence.errors import VerificationError
from stockade_evidence.merkle import leaf_hash

FORMAT_VERSION = 1
SALT_SIZE = 16
MAX_LINE_BYTES = 4 << 20

PLATFORM_LOG = "platform"
"""The log of the events that belong to no org."""
OWN_PRODUCER = "auditd"
"""The producer of the log's records about itself. No service may use this name."""
EXPIRY_EVENT = "audit.expired"
LOSS_EVENT = "audit.loss_recorded"
HOLD_PLACED_EVENT = "legal_hold.placed"
HOLD_RELEASED_EVENT = "legal_hold.released"

Json = dict[str, Any]

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False, check_circular=False)
_HEADER_TYPES: dict[str, tuple[type, ...]] = {
    "body_sha256": (str,),
    "event_id": (str,),
    "expires_at": (str, type(None)),
    "occurred_at": (str,),
    "producer": (str,),
    "recorded_at": (str,),
    "retention_class": (str,),
    "sequence": (int,),
    "version": (int,),
}


def canonical(value: Json) -> bytes:
    """The bytes that are hashed: JSON with sorted keys, no spaces and only ASCII."""
    return _ENCODER.encode(value).encode()


def format_time(moment: datetime) -> str:
    """RFC 3339 in UTC, to the millisecond. Such texts sort as their times do."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def body_digest(salt: bytes, body: bytes) -> str:
    return sha256(salt + body).hexdigest()


def make_header(event: Json, digest: str, producer: str, sequence: int, recorded_at: str) -> bytes:
    return canonical(
        {
            "body_sha256": digest,
            "event_id": event["event_id"],
            "expires_at": event["retention"]["expires_at"],
            "occurred_at": event["occurred_at"],
            "producer": producer,
            "recorded_at": recorded_at,
            "retention_class": event["retention"]["class"],
            "sequence": sequence,
            "version": FORMAT_VERSION,
        }
    )


def make_line(index: int, header: bytes, salt: bytes | None, body: bytes | None) -> bytes:
    """An entry as one JSON line: the event's own fields, and `log` with what proves it."""
    place = b'"log":{"index":%d,"header":%s,"leaf_hash":"%s"' % (
        index,
        header,
        leaf_hash(header).hex().encode(),
    )
    if salt is None or body is None:
        return b'{%s,"erased":true}}\n' % place
    return b'%s,%s,"salt":"%s"}}\n' % (body[:-1], place, salt.hex().encode())


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> Json:
    # Otherwise a line could show one value to a reader and another to the verifier.
    value = dict(pairs)
    if len(value) != len(pairs):
        raise ValueError("a key is repeated")
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=_refuse_repeated_keys)


def parse_object(text: str) -> Json:
    try:
        value = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise VerificationError(f"it is not valid JSON ({error})") from None
    if not isinstance(value, dict):
        raise VerificationError("it is not a JSON object")
    return value


@dataclass(frozen=True, slots=True)
class Entry:
    """An entry whose body, header and leaf hash agree. Only a tree can say that it is genuine."""

    index: int
    header: Json
    leaf: bytes
    event: Json | None
    """None once the body has been erased."""

    @classmethod
    def check(cls, line: Json) -> Self:
        event = dict(line)
        place = event.pop("log", None)
        if not isinstance(place, dict) or type(place.get("index")) is not int:
            raise VerificationError("it has no place in the log")
        header = check_header(place.get("header"))
        leaf = leaf_hash(canonical(header))
        if leaf.hex() != place.get("leaf_hash"):
            raise VerificationError("its header was changed")
        rest = place.keys() - {"index", "header", "leaf_hash"}
        if rest == {"erased"} and place["erased"] is True and not event:
            return cls(place["index"], header, leaf, None)
        try:
            salt = bytes.fromhex(place["salt"])
            digest = body_digest(salt, canonical(event))
        except (KeyError, TypeError, ValueError, RecursionError):
            raise VerificationError("its body or salt is malformed") from None
        if rest != {"salt"} or len(salt) != SALT_SIZE or digest != header["body_sha256"]:
            raise VerificationError("its content was changed")
        return cls(place["index"], header, leaf, event)


def check_header(header: object) -> Json:
    if not isinstance(header, dict):
        raise VerificationError("it has no header")
    if header.get("version") != FORMAT_VERSION:
        raise VerificationError(f"its header is not of format {FORMAT_VERSION}, which this verifier reads")
    if header.keys() != _HEADER_TYPES.keys() or any(
        type(header[name]) not in types for name, types in _HEADER_TYPES.items()
    ):
        raise VerificationError("its header is malformed")
    return header
