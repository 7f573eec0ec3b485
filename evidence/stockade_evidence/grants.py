"""Who could use which secret, database or app in a period, for the access review."""

from collections import defaultdict
from datetime import datetime

from stockade_evidence.controls.record import Record, Window
from stockade_evidence.entry import Json, format_time

ADDED, CARRIED, REMOVED = "grant.added", "grant.carried", "grant.removed"


class Grants:
    def __init__(self, window: Window) -> None:
        self._window = window
        self._last: dict[str, tuple[Json, str, datetime | None]] = {}

    def see(self, record: Record) -> None:
        """A record of the period, or of before it."""
        if record.name in (ADDED, REMOVED):
            removed = record.at if record.name == REMOVED else None
            self._last[record.resource] = (record.details, record.org, removed)
        elif record.name == CARRIED:  # It may be recorded just after a removal that it had not seen.
            self._last.setdefault(record.resource, (record.details, record.org, None))

    def added_to(self, rows: list[Json], blank: Json) -> list[Json]:
        """Gives each row its `grants`, and adds a row for each grantee that has none."""
        held = defaultdict[tuple[str, str], list[str]](list)
        names = {}
        for details, org, removed in self._last.values():
            if not removed or removed >= self._window.start:
                until = f" (until {format_time(removed)})" if removed else ""
                held[org, details["grantee"]].append(details["resource"] + until)
                names[org, details["grantee"]] = details["grantee_name"]
        listed: dict[str, Json] = {row["id"]: row | {"grants": []} for row in rows}
        others = []
        for (org, grantee), resources in sorted(held.items()):
            kind, _, who = grantee.partition(":")
            if who in listed:
                listed[who]["grants"] = sorted(resources)
                continue
            row = {"id": who or grantee, "kind": kind, "name": names[org, grantee], "org": org}
            if kind == "key":
                note = "its sandboxes and apps keep these grants until they are removed"
                row |= {"kind": "api key", "status": "ended", "notes": [note]}
            others.append(blank | {"status": "granted", "notes": [], "grants": sorted(resources)} | row)
        return [*listed.values(), *others]
