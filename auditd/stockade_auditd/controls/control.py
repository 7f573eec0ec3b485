"""What every control is: a statement, a population, and the members of it that break the statement."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, Field

from stockade_auditd.controls.executions import Execution
from stockade_auditd.controls.history import History
from stockade_auditd.controls.record import Record, Window
from stockade_evidence.entry import Json, format_time

MAX_LISTED_EXCEPTIONS = 1000


class Thresholds(BaseModel):
    """Each is printed in the statement of the control that uses it."""

    model_config = ConfigDict(extra="forbid")

    ttl_grace_seconds: int = Field(default=60, ge=0, le=86400)
    deletion_hours: int = Field(default=24, gt=0, le=8760)
    image_age_days: int = Field(default=90, gt=0, le=3650)
    scan_days: int = Field(default=31, gt=0, le=3650)
    clock_offset_ms: int = Field(default=1000, gt=0)
    restore_test_days: int = Field(default=7, gt=0, le=3650)
    emergency_ticket_days: int = Field(default=3, gt=0, le=3650)


@dataclass(frozen=True)
class Context:
    window: Window
    history: History
    thresholds: Thresholds


@dataclass(frozen=True)
class Definition:
    id: str
    title: str
    statement: str
    population_is: str
    soc2: tuple[str, ...]
    nist_800_53: tuple[str, ...]
    fedramp_ksi: tuple[str, ...]


class Control:
    """It is shown every record of each log, and each execution that was alive in the window."""

    definition: ClassVar[Definition]

    def __init__(self, context: Context) -> None:
        self.window = context.window
        self.history = context.history
        self.thresholds = context.thresholds
        self.population = 0
        self.reported_apart: Counter[str] = Counter()
        self._exceptions: dict[tuple[str, str], Json] = {}
        self._exception_count = 0

    def see(self, record: Record) -> None:
        """For records of any time, before the window and after it too."""

    def judge(self, execution: Execution) -> None:
        """For an execution that has ended, or was still alive at the end of its log."""

    def finish(self) -> None:
        """After the last log."""

    def exception(self, record: Record, reason: str, culprit: str = "") -> None:
        when, org = format_time(record.at), record.org
        self.list_exception(culprit or record.resource, reason, event_id=record.id, at=when, org=org)

    def list_exception(self, culprit: str, reason: str, *, event_id: str, at: str, org: str) -> None:
        if (culprit, reason) in self._exceptions:  # An alert stands in the org's log and the platform's.
            return
        self._exception_count += 1
        if len(self._exceptions) < MAX_LISTED_EXCEPTIONS:
            listed = {"culprit": culprit, "reason": reason, "event_id": event_id, "at": at, "org": org}
            self._exceptions[culprit, reason] = listed

    def result(self) -> Json:
        return {
            **asdict(self.definition),
            "statement": self.definition.statement.format(**self.thresholds.model_dump()),
            "result": "fail" if self._exception_count else "pass" if self.population else "no data",
            "population": self.population,
            "reported_apart": dict(self.reported_apart),
            "exception_count": self._exception_count,
            "exceptions": list(self._exceptions.values()),
        }
