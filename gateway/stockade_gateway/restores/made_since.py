"""What was made after a backup, and still existed. The log names it, and cannot rebuild it."""

from collections.abc import Iterator
from datetime import datetime

from stockade_gateway.core.replay import Logged, occurred_at

_MOST_NAMED = 20
_KINDS = (
    ("Orgs", "org.created", "org.terminated"),
    ("Operators", "operator.created", "operator.removed"),
    ("Hosts", "host.added", "host.removed"),
    ("API keys", "key.created", "key.revoked"),
    ("Snapshots", "snapshot.created", "snapshot.deleted"),
    ("Volumes", "volume.created", "volume.deleted"),
    ("Images", "template.registered", "template.removed"),
    ("Apps", "app.created", "app.deleted"),
    ("Databases", "database.created", "database.deleted"),
)


class MadeSince:
    events = frozenset(event for _, *pair in _KINDS for event in pair)

    def __init__(self, taken_at: datetime | None) -> None:
        self._taken_at = taken_at
        self._names: dict[str, dict[str, str]] = {noun: {} for noun, _, _ in _KINDS}

    def note(self, event: Logged) -> None:
        resource, details = event["resource"]["id"], event["details"]
        # A host that the settings name is met again, and a hibernated image is reported as its sandbox.
        asked_for = not event["outcome"]["reason"] and details.get("kind", "snapshot") == "snapshot"
        for noun, made, ended in _KINDS:
            if event["event"] == ended:
                self._names[noun].pop(resource, None)
            elif (
                event["event"] == made
                and asked_for
                and self._taken_at
                and occurred_at(event) > self._taken_at
            ):
                self._names[noun][resource] = details.get("name") or details.get("slug") or resource

    def sentences(self, owner: str) -> Iterator[str]:
        for noun, found in self._names.items():
            if names := list(found.values()):
                more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
                yield f"{noun} of {owner}, made after the backup: {', '.join(names[:_MOST_NAMED])}{more}."
