"""What every control is: a statement, a population, and the members of it that break the statement."""

from collections import Counter
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import ClassVar

from stockade_evidence.controls.executions import Execution
from stockade_evidence.controls.history import History
from stockade_evidence.controls.record import Record, Window
from stockade_evidence.controls.thresholds import Thresholds
from stockade_evidence.entry import Json, format_time

MAX_LISTED_EXCEPTIONS = 1000


@dataclass(frozen=True)
class Context:
    window: Window
    history: History
    thresholds: Thresholds
    now: datetime
    """When the records were read, which says whether an erased one was due."""
    most_listed: int = MAX_LISTED_EXCEPTIONS


@dataclass(frozen=True)
class Definition:
    id: str
    title: str
    statement: str
    population_is: str
    soc2: tuple[str, ...]
    nist_800_53: tuple[str, ...]
    fedramp_ksi: tuple[str, ...]
    version: int = 1
    """Raise it, and `assessment.RULES`, when the same records would give another result."""


class Control:
    """It is shown the window's records and executions, and the earlier records that still stand."""

    definition: ClassVar[Definition]
    of_platform: ClassVar[bool] = False
    """It reads only the platform's log."""

    def __init__(self, context: Context) -> None:
        self.window = context.window
        self.history = context.history
        self.thresholds = context.thresholds
        self._most_listed = context.most_listed
        self.population = 0
        self.reported_apart: Counter[str] = Counter()
        self._exceptions: dict[tuple[str, str], Json] = {}
        self.exception_count = 0
        self.attested = False
        """The statement rests on someone's word."""

    def see(self, record: Record) -> None:
        """For each record. It may be from before the window, or be dated after it."""

    def judge(self, execution: Execution) -> None:
        """For an execution that has ended, or was still alive at the end of its log."""

    def finish(self) -> None:
        """After the last log."""

    def remedied_by(self, record: Record) -> bool:
        """Whether a record from after the window answers an exception. The exception stays."""
        return False

    def shown(self) -> Json:
        """More fields for the result."""
        return {}

    def culprits(self) -> set[str]:
        return {culprit for culprit, _ in self._exceptions}

    def add_late(self, other: "Control") -> None:
        """`other` is this control, run again with the records that came late."""
        if other.exception_count <= self._most_listed:
            remaining = other.culprits()
            for (culprit, _), listed in self._exceptions.items():
                if culprit not in remaining:
                    listed["answered_late"] = True
        self.attested |= other.attested
        self.add_exceptions_of(other)

    def add_exceptions_of(self, other: "Control") -> None:
        for key, listed in other._exceptions.items():
            if key not in self._exceptions and len(self._exceptions) < self._most_listed:
                self._exceptions[key] = listed | {"late": True}
        self.exception_count = max(self.exception_count, other.exception_count, len(self._exceptions))

    def exception(self, record: Record, reason: str, culprit: str = "") -> None:
        when, org = format_time(record.at), record.org
        self.list_exception(culprit or record.resource, reason, event_id=record.id, at=when, org=org)

    def list_exception(self, culprit: str, reason: str, *, event_id: str, at: str, org: str) -> None:
        if (culprit, reason) in self._exceptions:  # An alert stands in the org's log and the platform's.
            return
        self.exception_count += 1
        if len(self._exceptions) < self._most_listed:
            listed = {"culprit": culprit, "reason": reason, "event_id": event_id, "at": at, "org": org}
            self._exceptions[culprit, reason] = listed

    def _verdict(self, missing: int) -> str:
        if self.exception_count:
            return "fail"
        if missing:
            return "incomplete"
        return "no data" if not self.population else "attested" if self.attested else "pass"

    def result(self, missing: int) -> Json:
        """`missing` counts the window's records that are gone. Any of them may have been an exception."""
        return {
            **asdict(self.definition),
            "statement": self.definition.statement.format(**self.thresholds.model_dump()),
            "result": self._verdict(missing),
            "population": self.population,
            "reported_apart": dict(self.reported_apart),
            "exception_count": self.exception_count,
            "exceptions": list(self._exceptions.values()),
            **self.shown(),
        }


def covered(result: Json) -> str:
    """A sentence on what part of the period a result's records cover."""
    coverage = result["coverage"]
    missing = f" Missing records: {coverage['missing_records']}." if coverage["missing_records"] else ""
    return f"Its records cover {coverage['percent']:g}% of the period, from {coverage['from']}.{missing}"
