"""Which earlier entries of a log still matter: living sandboxes, keys, images, settings, deletes in progress.

A period is judged on these and on its own entries, so its cost does not grow with the history before it.
"""

from dataclasses import dataclass, field
from datetime import timedelta

from stockade_evidence.controls import history
from stockade_evidence.controls.deletion import RECEIPT, owes_receipt
from stockade_evidence.controls.executions import CREATED, DESTROYED, LIFECYCLE
from stockade_evidence.controls.record import Record
from stockade_evidence.entry import Json, format_time

VERSION = 3
"""Raise it when the rules below change, so that auditd drops what it kept under the old ones."""
LINGERING = 256
"""So many finished things of each kind stay, because services' records cross on their way to the log."""

LASTING = ("snapshot", "volume", "app", "database")
_LASTING_EVENTS = {
    *(f"{kind}.{what}" for kind in LASTING for what in ("created", "deleted")),
    "database.restore_tested",
}
_DELETION_EVENTS = (RECEIPT, "deletion.requested", "alert.raised")
_OWED = "owed"
_SESSION_STANDS = timedelta(days=1)
"""From its start. No session lasts so long, and a busy org has too many to keep them all."""


def may_stand(name: str) -> bool:
    """False for the events that `Standing.add` can do without, which are most."""
    return name in LIFECYCLE or name in _LASTING_EVENTS or name in _DELETION_EVENTS or history.wants(name)


@dataclass
class Standing:
    """Feed it a log from its start. Its fields are JSON, so a reader can store them and go on later."""

    open: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each thing, the index of its last record of each kind."""
    finished: dict[str, dict[str, dict[str, int]]] = field(default_factory=dict)
    producers: dict[str, list[int]] = field(default_factory=dict)
    """Each producer's highest number, and the index of the entry that has it."""
    sessions: list[list[str]] = field(default_factory=list)
    """Until when each stands, and its id, from the oldest."""

    def indexes(self, *, lingering: bool = True) -> set[int]:
        groups = [self.open, *(self.finished.values() if lingering else ())]
        return {index for group in groups for slots in group.values() for index in slots.values()}

    def add(self, index: int, header: Json, event: Json | None) -> None:
        if header["sequence"] > self.producers.get(header["producer"], [-1])[0]:
            self.producers[header["producer"]] = [header["sequence"], index]
        while self.sessions and self.sessions[0][0] < header["recorded_at"]:
            self.open.pop(f"key {self.sessions.pop(0)[1]}", None)
        if event and may_stand(event["event"]):
            record = Record.of(event)
            self._add_life(index, record)
            self._add_lasting(index, record)
            self._add_history(index, record)

    def _add_life(self, index: int, record: Record) -> None:
        """A sandbox stands while it lives, and anything else while its receipt is owed."""
        name, deletion = record.name, record.details.get("deletion_id") or record.resource
        if name in LIFECYCLE and (record.done or name != "sandbox.deadline_changed"):
            self._put("life", record.resource, name, index)
        if name == RECEIPT and record.done:
            for thing in dict.fromkeys([deletion, record.resource]):
                self._put("life", thing, RECEIPT, index)
        elif owes_receipt(record):
            self._slots("life", deletion).setdefault(_OWED, index)
        for thing in dict.fromkeys([record.resource, deletion]):
            slots = self.open.get(f"life {thing}", {})
            alive = CREATED in slots and DESTROYED not in slots
            if slots and not alive and (_OWED not in slots or RECEIPT in slots):
                self._finish("life", thing)

    def _add_lasting(self, index: int, record: Record) -> None:
        name, kind = record.name, record.event["resource"]["type"]
        if kind not in LASTING:
            return
        if name == f"{kind}.created" and record.done:
            self._put("asset", record.resource, name, index)
        elif name in (f"{kind}.deleted", RECEIPT) and record.done:
            self.open.pop(f"asset {record.resource}", None)
        elif name == "database.restore_tested" and f"asset {record.resource}" in self.open:
            self._put("asset", record.resource, name, index)

    def _add_history(self, index: int, record: Record) -> None:
        name, details = record.name, record.details
        if not history.wants(name) or name in LIFECYCLE:
            return
        kind, slot = name.partition(".")[0], f"{name} {record.done}"
        if name in ("change.gated", "finding.accepted", "egress_policy.saved"):
            slot = str(index)
        elif name == "template.scanned":
            slot = f"{name} {details.get('result')}"
        elif name == "service.started":
            self._put("commit", f"{details.get('service')} {details.get('commit')}", name, index)
        elif name == "backup.tested":
            self._put(kind, "", slot, index)
            self._put(kind, str(index), slot, index)
            self._finish(kind, str(index))
            return
        elif kind == "key" and record.resource.startswith(history.SESSION):
            if name == "key.created":
                self.sessions.append([format_time(record.at + _SESSION_STANDS), record.resource])
            elif f"key {record.resource}" not in self.open:
                return
        self._put(kind, record.resource, slot, index)
        if "default_mode" in details:
            self._put("stance", "", "last", index)
        if name in ("app.deleted", "break_glass.opened", "grant.removed", "template.removed") and record.done:
            self._finish(kind, record.resource)

    def _slots(self, kind: str, thing: str) -> dict[str, int]:
        key = f"{kind} {thing}"
        if key not in self.open:
            self.open[key] = self.finished.get(kind, {}).pop(thing, {})
        return self.open[key]

    def _put(self, kind: str, thing: str, slot: str, index: int) -> None:
        self._slots(kind, thing)[slot] = index

    def _finish(self, kind: str, thing: str) -> None:
        recent = self.finished.setdefault(kind, {})
        recent[thing] = self.open.pop(f"{kind} {thing}")
        if len(recent) > LINGERING:
            del recent[next(iter(recent))]
