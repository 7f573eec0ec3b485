"""Listing the POA&M, editing its items, and requesting and deciding deviations."""

import asyncio
import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import get_args

from stockade_auditd import clock
from stockade_auditd.auditd import Auditd
from stockade_auditd.evidence.evidence import Evidence
from stockade_auditd.poam.ledger import Ledger, change
from stockade_auditd.poam.tracking import track
from stockade_auditd.records import log_of
from stockade_evidence.entry import Json, format_time
from stockade_evidence.poam import terms
from stockade_evidence.poam.plan import edits_of
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.errors import Conflict, InvalidArgument, NotFound
from stockade_services.ids import new_id

CURRENT = timedelta(days=30)
LONGEST_DEVIATION = timedelta(days=366)
MAX_ITEMS = 1000
MAX_NAME, MAX_TEXT = 200, 4000
_FROM_STATES = {
    "approved": ("requested",),
    "rejected": ("requested",),
    "withdrawn": ("requested", "approved"),
}


@dataclass
class Poam:
    """Changes are made to the items of the last 30 days."""

    _auditd: Auditd
    _evidence: Evidence

    async def of(self, caller: Caller, start: datetime, end: datetime) -> Json:
        async with self._evidence.assessment(caller, start, end) as path:
            found = await asyncio.to_thread(lambda: json.loads(path.read_bytes()))
        await track(self._auditd, log_of(caller.tenant), found["from"], found["to"], found["poam"]["items"])
        return {name: found[name] for name in ("scope", "from", "to")} | dict(found["poam"])

    async def edit(self, caller: Caller, ids: Sequence[str], changes: Json) -> None:
        """An empty owner or plan removes it."""
        if not changes or not 0 < len(ids) <= MAX_ITEMS:
            raise InvalidArgument(f"Name 1 to {MAX_ITEMS} items, and an owner, a status, a plan or a date.")
        if changes.get("status", "open") not in get_args(terms.Progress):
            statuses = ", ".join(get_args(terms.Progress))
            raise InvalidArgument(f"An item's status can be set to {statuses}. Only records close it.")
        for name, most in (("owner", MAX_NAME), ("plan", MAX_TEXT)):
            if name in changes:
                changes = changes | {name: _text(changes[name], f"The {name}", most, needed=False) or None}
        items = await self._open_items(caller, ids)

        async def decide(ledger: Ledger) -> None:
            for item in items:
                last = await ledger.last(item["id"], terms.EDITED) or {}
                before = edits_of(last.get("details"), last.get("occurred_at", ""), item["first_seen"])
                if before | changes != before:
                    ledger.add(terms.EDITED, "poam.edit", ("poam_item", item["id"]), before | changes)

        await change(self._auditd, caller, decide)

    async def request(
        self,
        caller: Caller,
        item_id: str,
        kind: str,
        by: str,
        reason: str,
        expires: datetime,
        severity: str = "",
    ) -> Json:
        if kind not in get_args(terms.Kind):
            raise InvalidArgument(f"A deviation is one of {', '.join(get_args(terms.Kind))}.")
        if severity not in (get_args(terms.Severity) if kind == "risk-adjustment" else ("",)):
            raise InvalidArgument(
                "A risk adjustment, and no other kind, needs a severity: high, medium or low."
            )
        if not _now() < expires <= _now() + LONGEST_DEVIATION:
            raise InvalidArgument(f"A deviation must expire within the next {LONGEST_DEVIATION.days} days.")
        by, reason = _text(by, "The requester's name", MAX_NAME), _text(reason, "The reason", MAX_TEXT)
        (item,) = await self._open_items(caller, [item_id])
        if severity and terms.rank(severity) >= terms.rank(item["severity"]):
            raise InvalidArgument(
                f"{item['id']} is rated {item['severity']}, and an adjustment must be lower."
            )
        step = _step("requested", caller, by, reason)
        deviation = {
            "id": new_id("dev_"),
            "item": item["id"],
            "title": item["title"],
            "kind": kind,
            "adjusted_severity": severity or None,
            "state": "requested",
            "requested_at": step["at"],
            "requested_by": by,
            "approved_by": None,
            "expires_at": format_time(expires),
            "steps": [step],
        }

        async def decide(ledger: Ledger) -> Json:
            return _record(ledger, "deviation.request", deviation)

        return await change(self._auditd, caller, decide)

    async def decide(
        self, caller: Caller, deviation_id: str, decision: str, by: str, reason: str = ""
    ) -> Json:
        if decision not in _FROM_STATES:
            raise InvalidArgument(f"A deviation can be {', '.join(_FROM_STATES)}.")
        by, reason = _text(by, "The name", MAX_NAME), _text(reason, "The reason", MAX_TEXT, needed=False)

        async def decide(ledger: Ledger) -> Json:
            last = await ledger.last(deviation_id, f"{terms.DEVIATION}*") if deviation_id else None
            if last is None:
                raise NotFound("There is no such deviation. `stockade evidence poam deviations` lists them.")
            was, step = last["details"], _step(decision, caller, by, reason)
            if (state := terms.deviation_state(was, step["at"])) not in _FROM_STATES[decision]:
                raise Conflict(f"This deviation is {state}, so it cannot be {decision}. Request a new one.")
            if decision == "approved":
                _refuse_the_requester(was["steps"][0], step)
            approved_by = by if decision == "approved" else was["approved_by"]
            now = {"state": decision, "approved_by": approved_by, "steps": [*was["steps"], step]}
            return _record(ledger, "deviation.decide", was | now)

        return await change(self._auditd, caller, decide)

    async def _open_items(self, caller: Caller, ids: Sequence[str]) -> list[Json]:
        current = await self.of(caller, _now() - CURRENT, _now() + timedelta(days=1))
        items = {item["id"].upper(): item for item in current["items"]}
        wanted = list(dict.fromkeys(each.upper() for each in ids))
        for each in wanted:
            if each not in items:
                raise NotFound(f"The POA&M has no item {each[:40]!r}. `stockade evidence poam` lists them.")
            if items[each]["closed_at"]:
                raise Conflict(f"The item {items[each]['id']} is closed.")
        return [items[each] for each in wanted]


def _now() -> datetime:
    return clock.from_ms(clock.now_ms())


def _text(given: str, what: str, most: int, *, needed: bool = True) -> str:
    text = given.strip()
    if len(text) > most or (needed and not any(character.isalnum() for character in text)):
        raise InvalidArgument(f"{what} must be {'given, in ' * needed}at most {most} characters.")
    return text


def _refuse_the_requester(request: Json, approval: Json) -> None:
    """A name is only typed, so the key and the person who owns it must differ too."""
    if _folded(approval["by"]) == _folded(request["by"]):
        raise InvalidArgument(f"{approval['by']} requested this deviation, so someone else must approve it.")
    if any(approval[name] and approval[name] == request.get(name) for name in ("key", "person_id")):
        raise InvalidArgument(
            "This key, or the person who owns it, requested this deviation. "
            "Someone else must approve it, with a key of their own."
        )


def _folded(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


def _step(step: str, caller: Caller, by: str, reason: str) -> Json:
    """`by` is the caller's word. `key` is who the gateway found the caller to be."""
    actor = caller.actor
    key = f"{actor.type} {actor.subject} ({actor.id})"
    who = {"by": by, "key": key, "person_id": actor.person_id or None}
    return {"step": step, **who, "at": format_time(_now()), "reason": reason}


def _record(ledger: Ledger, action: str, deviation: Json) -> Json:
    ledger.add(terms.DEVIATION + deviation["state"], action, ("deviation", deviation["id"]), deviation)
    return deviation
