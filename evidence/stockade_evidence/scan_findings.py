"""How one record names a scan's findings. A kernel alone has more than would fit one by one."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime

from stockade_evidence.entry import Json

ROOM_BYTES = 240_000
"""For both lists. An event's details hold 256 KiB."""
_SHARED = ("package", "severity", "first_seen", "due_at", "accepted_until")


def grouped(findings: Iterable[Json], beside: list[Json]) -> list[Json]:
    """As many as there is room for, with the advisories that have all else in common put together."""
    groups: dict[tuple[object, ...], Json] = {}
    room = ROOM_BYTES - len(json.dumps(beside))
    for finding in findings:
        dates = {name: _to_the_minute(finding[name]) for name in ("first_seen", "due_at")}
        key = tuple((finding | dates)[name] for name in _SHARED)
        group = groups.get(key) or dict(zip(_SHARED, key, strict=True)) | {"advisories": []}
        room -= len(json.dumps(finding["advisory"])) + 1 + (0 if key in groups else len(json.dumps(group)))
        if room < 0:
            break
        groups.setdefault(key, group)["advisories"].append(finding["advisory"])
    return list(groups.values())


def _to_the_minute(moment: str) -> str:
    """One scan's findings are first seen microseconds apart."""
    return datetime.fromisoformat(moment).replace(second=0, microsecond=0).isoformat()


def named_by(details: Json) -> Iterator[Json]:
    yield from details.get("findings") or ()
    for group in details.get("more_findings") or ():
        yield from (group | {"advisory": advisory} for advisory in group["advisories"])
