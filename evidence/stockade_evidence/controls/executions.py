"""Gathers each sandbox's lifecycle events, and holds only the living ones in memory."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from stockade_evidence.controls.record import Record, Window

CREATED, WOKEN, DESTROYED = "sandbox.created", "sandbox.woken", "sandbox.destroyed"
HIBERNATED, WAKE_FAILED = "sandbox.hibernated", "sandbox.wake_failed"
_MARKS = (CREATED, WOKEN, HIBERNATED, WAKE_FAILED, "sandbox.stopped", DESTROYED)
LIFECYCLE = (
    *_MARKS,
    "sandbox.ready",
    "sandbox.deadline_changed",
    "sandbox.egress_assigned",
    "sandbox.egress_changed",
)
METRICS = "sandbox.metrics"
_NEEDS_BIRTH = (WOKEN, DESTROYED, "sandbox.exec_started")
_REMEMBERED = 20_000


class Recent:
    """The last ids that were added: enough to pair events that arrive a little out of order."""

    def __init__(self) -> None:
        self._ids: OrderedDict[str, None] = OrderedDict()

    def add(self, name: str) -> None:
        self._ids[name] = None
        if len(self._ids) > _REMEMBERED:
            self._ids.popitem(last=False)

    def __contains__(self, name: str) -> bool:
        return name in self._ids


@dataclass(frozen=True)
class Run:
    """A stretch on one machine: from a create or a wake to the next hibernation or stop, or the end."""

    start: Record
    end: Record | None

    @property
    def until(self) -> datetime | None:
        return self.end.at if self.end else None

    def within(self, window: Window) -> tuple[datetime, datetime]:
        return max(self.start.at, window.start), min(self.until or window.end, window.end)

    @property
    def failed_to_start(self) -> bool:
        return self.end is not None and (self.end.name == WAKE_FAILED or self.end.reason == "create_failed")


@dataclass
class Execution:
    created: Record
    changes: list[Record] = field(default_factory=list)
    ended: Record | None = None
    _runs: tuple[Window, list[Run]] | None = None

    @property
    def id(self) -> str:
        return self.created.resource

    def lifecycle(self) -> list[Record]:
        changes = sorted(self.changes, key=lambda record: record.at)
        return [self.created, *changes, *([self.ended] if self.ended else [])]

    def runs(self, window: Window) -> list[Run]:
        """Ask only once the execution has all of its records."""
        if self._runs is None or self._runs[0] is not window:
            marks = [record for record in self.lifecycle() if record.name in _MARKS]
            runs = (Run(start, end) for start, end in zip(marks, [*marks[1:], None], strict=True))
            started = (run for run in runs if run.start.name in (CREATED, WOKEN))
            self._runs = window, [run for run in started if window.overlaps(run.start.at, run.until)]
        return self._runs[1]


class Executions:
    def __init__(self) -> None:
        self._living: dict[str, Execution] = {}
        self._ended = Recent()

    def add(self, record: Record) -> Execution | None:
        """Returns the execution that this record ends."""
        if record.name == CREATED:
            self._living.setdefault(record.resource, Execution(record))
        elif record.name == DESTROYED and (execution := self._living.pop(record.resource, None)):
            execution.ended = record
            self._ended.add(execution.id)
            return execution
        elif (
            record.name in LIFECYCLE
            and record.resource in self._living
            and (record.done or record.name in _MARKS)
        ):
            self._living[record.resource].changes.append(record)
        return None

    def fault(self, record: Record) -> str | None:
        """What is wrong with this record's place in its sandbox's life. Ask before `add`."""
        alive, ended = record.resource in self._living, record.resource in self._ended
        if record.name == CREATED and (alive or ended):
            return "was recorded as created twice"
        if record.name == DESTROYED and ended:
            return "was recorded as destroyed twice"
        if record.name != METRICS and self.is_orphan(record):
            return f"has a {record.name} record but none of its creation"
        return None

    def is_orphan(self, record: Record) -> bool:
        """Whether the record shows a machine of which no creation is known."""
        known = record.resource in self._living or record.resource in self._ended
        return record.name in (*_NEEDS_BIRTH, METRICS) and not known and record.reason != "create_failed"

    def living(self) -> Iterator[Execution]:
        return iter(self._living.values())
