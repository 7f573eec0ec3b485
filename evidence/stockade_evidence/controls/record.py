"""An event as the controls read it, and the stretches of time that they reason about."""

from bisect import bisect_right, insort
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Generic, Self, TypeVar

from stockade_evidence.entry import Json, format_time

T = TypeVar("T")


def moment(value: object) -> datetime | None:
    """The time in an RFC 3339 text, or None for anything else."""
    try:
        parsed = datetime.fromisoformat(value) if isinstance(value, str) else None
    except ValueError:
        return None
    return parsed and (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC))


def shown(when: datetime) -> str:
    return when.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


@dataclass(frozen=True, slots=True)
class Record:
    name: str
    id: str
    at: datetime
    org: str
    resource: str
    done: bool
    """False if the event says that the attempt failed or was denied."""
    reason: str
    details: Json
    event: Json

    @classmethod
    def of(cls, event: Json) -> Self:
        return cls(
            event["event"],
            event["event_id"],
            datetime.fromisoformat(event["occurred_at"]),
            event["tenant"]["org_slug"] or event["tenant"]["org_id"],
            event["resource"]["id"],
            event["outcome"]["status"] not in ("failed", "denied"),
            event["outcome"]["reason"],
            event["details"],
            event,
        )

    def cited(self) -> Json:
        return {
            "event": self.name,
            "event_id": self.id,
            "at": format_time(self.at),
            "resource": self.resource,
        }

    @property
    def recorded_at(self) -> datetime:
        return datetime.fromisoformat(self.event["log"]["header"]["recorded_at"])

    @property
    def host(self) -> str:
        return str(self.event.get("host", ""))

    @property
    def isolation(self) -> Json:
        return dict(self.event.get("isolation", {}))

    @property
    def generation(self) -> str:
        return str(self.event.get("image", {}).get("generation", ""))

    @property
    def template(self) -> str:
        return str(self.event.get("image", {}).get("template", ""))


@dataclass(frozen=True)
class Window:
    """From `start`, up to but not including `end`, which is never in the future."""

    start: datetime
    end: datetime

    def __contains__(self, when: datetime) -> bool:
        return self.start <= when < self.end

    def overlaps(self, since: datetime, until: datetime | None) -> bool:
        return since < self.end and (until is None or until >= self.start)


@dataclass
class Timeline(Generic[T]):
    """A value that changes over time."""

    changes: list[tuple[datetime, T]] = field(default_factory=list)

    def set(self, when: datetime, value: T) -> None:
        insort(self.changes, (when, value), key=lambda change: change[0])

    def at(self, when: datetime) -> T | None:
        position = bisect_right(self.changes, when, key=lambda change: change[0])
        return self.changes[position - 1][1] if position else None

    def during(self, since: datetime, until: datetime) -> list[T]:
        """Every value that held at some time between the two."""
        first = self.at(since)
        later = [value for when, value in self.changes if since < when <= until]
        return later if first is None else [first, *later]
