"""The control over what people keep when they leave."""

from collections import defaultdict
from datetime import datetime

from stockade_evidence.controls.access import BEGINNINGS, IN_FLIGHT
from stockade_evidence.controls.control import Control, Definition
from stockade_evidence.controls.history import NEVER, SESSION
from stockade_evidence.controls.record import Record, moment, shown

_SUSPENDED = "person.suspended"
_DEPARTURES = (_SUSPENDED, "person.removed", "operator.removed")
_USES = (*BEGINNINGS, "break_glass.opened", "console.signed_in", "key.created")


class Leavers(Control):
    definition = Definition(
        "leavers",
        "Leavers",
        "When a person or an operator is removed, each of their sessions and keys ends at once. When their "
        "provider stops vouching for someone, their sessions end and their keys are no longer used.",
        "removals and suspensions in the window",
        ("CC6.2", "CC6.3"),
        ("AC-2", "AC-2(3)", "AC-12", "PS-4"),
        (),
    )

    def see(self, record: Record) -> None:
        if record.at not in self.window or not record.done:
            return
        actor = record.event["actor"]
        if record.name in _DEPARTURES:
            # An operator who signed in by a provider leaves with two records.
            self.population += not (record.name == "person.removed" and not record.org)
        elif record.name in _USES:
            for who in self.history.people.keys() & {actor.get("person_id"), actor["id"]}:
                since = self.history.people[who].during(record.at - IN_FLIGHT, record.at)
                if since and since[0].at <= record.at - IN_FLIGHT and all(map(_has_left, since)):
                    reason = f"left at {shown(since[0].at)}, and their key was then used ({record.name})"
                    self.exception(record, reason, who)

    def finish(self) -> None:
        held = defaultdict[str, list[Record]](list)
        for key in self.history.keys.values():
            holders = [key.details[name] for name in ("person_id", "operator_id") if key.details.get(name)]
            for who in holders:
                held[who].append(key)
            if not (holders or key.resource.startswith(SESSION)) and self._lasts_past(key, self.window.start):
                self.reported_apart["keys that no person owns"] += 1
        for (_, operator), grants in self.history.grants.items():
            held[operator] += grants
        for who, timeline in self.history.people.items():
            for _, departure in timeline.changes:
                for key in held[who] if _has_left(departure) else ():
                    must_end = departure.name != _SUSPENDED or key.resource.startswith(SESSION)
                    deadline = max(departure.at + IN_FLIGHT, self.window.start)
                    if must_end and key.at <= departure.at and self._lasts_past(key, deadline):
                        reason = f"was not ended when {who} left at {shown(departure.at)}"
                        self.exception(departure, reason, key.resource)

    def _lasts_past(self, key: Record, when: datetime) -> bool:
        revoked = self.history.revoked.get(key.resource, NEVER)
        return min(revoked, moment(key.details.get("expires_at")) or NEVER) > when


def _has_left(record: Record) -> bool:
    return record.name in _DEPARTURES
