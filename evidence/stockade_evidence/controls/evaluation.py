"""Runs the controls over an excerpt, in memory that grows with what is alive and not with the period.

A period is judged on the records that the log had when it ended. If any came late it is judged a second
time with them, which can add exceptions and never removes one.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from stockade_evidence.controls.access import Access
from stockade_evidence.controls.approved_images import ApprovedImages
from stockade_evidence.controls.change_management import ChangeManagement
from stockade_evidence.controls.clock_integrity import ClockIntegrity
from stockade_evidence.controls.complete_logging import CompleteLogging
from stockade_evidence.controls.control import MAX_LISTED_EXCEPTIONS, Context, Control
from stockade_evidence.controls.deletion import Deletion
from stockade_evidence.controls.egress import Egress
from stockade_evidence.controls.encryption import Encryption
from stockade_evidence.controls.executions import Execution, Executions
from stockade_evidence.controls.history import History
from stockade_evidence.controls.image_freshness import ImageFreshness
from stockade_evidence.controls.isolation import Isolation
from stockade_evidence.controls.leavers import Leavers
from stockade_evidence.controls.period import MAX_LISTED, PACKED, LogState, Period
from stockade_evidence.controls.record import Record
from stockade_evidence.controls.restore_test import RestoreTest
from stockade_evidence.controls.second_factor import SecondFactor
from stockade_evidence.controls.thresholds import strictest
from stockade_evidence.controls.ttl import Ttl
from stockade_evidence.entry import PLATFORM_LOG, Json
from stockade_evidence.excerpt import Excerpt

CONTROLS: tuple[type[Control], ...] = (
    Isolation,
    CompleteLogging,
    Ttl,
    Deletion,
    ApprovedImages,
    ImageFreshness,
    Egress,
    Encryption,
    Access,
    SecondFactor,
    Leavers,
    ClockIntegrity,
    RestoreTest,
    ChangeManagement,
)


class Observer(Protocol):
    def see(self, record: Record) -> None: ...

    def judge(self, execution: Execution) -> None: ...


def context_of(
    period: Period, history: History, now: datetime, most_listed: int = MAX_LISTED_EXCEPTIONS
) -> Context:
    recorded = history.in_force("audit.configured", period.window)
    return Context(period.window, history, strictest(recorded), now, most_listed)


class _Round:
    def __init__(self, period: Period, context: Context, also: Sequence[Observer] = ()) -> None:
        self._period, self._window = period, context.window
        self.controls = [control(context) for control in CONTROLS]
        self.logging = next(each for each in self.controls if isinstance(each, CompleteLogging))
        self._observers: list[Observer] = [*self.controls, *also]
        self._executions = Executions()
        self.orphans: dict[str, str] = {}
        """The sandboxes that ran in the period with no record of their creation, each with its log."""

    def add(self, record: Record, log: str) -> None:
        for observer in self._observers:
            observer.see(record)
        if record.at >= self._window.end:
            return
        if record.at in self._window:
            if self._executions.is_orphan(record):
                self.orphans[record.resource] = log
            if fault := self._executions.fault(record):
                self.logging.exception(record, fault)
        self._judge(self._executions.add(record))

    def finish(self) -> None:
        for execution in self._executions.living():
            self._judge(execution)
        for control in self.controls:
            control.finish()

    def _judge(self, execution: Execution | None) -> None:
        until = execution.ended.at if execution and execution.ended else None
        if execution and self._window.overlaps(execution.created.at, until):
            for observer in self._observers:
                observer.judge(execution)


def evaluate(
    excerpt: Excerpt, period: Period, now: datetime, also: Sequence[Observer], most_listed: int
) -> list[Json]:
    """Each control's result. The observers in `also` are shown the records that came on time."""
    first = _Round(period, context_of(period, period.on_time, now, most_listed), also)
    second = (
        _Round(period, context_of(period, period.with_late, now, most_listed)) if period.late_count else None
    )
    for section, item in excerpt.again():
        late, judged = period.is_late(section, item), period.judges(section.log)
        first.logging.check(section, item, late=late, whole=judged)
        if judged and item.event and not (late and item.header["occurred_at"] >= period.end):
            record = Record.of(item.event)
            if not late:
                first.add(record, section.log)
            if second:
                second.add(record, section.log)
    for section in excerpt.wrong_roots:
        first.logging.wrong_root(section)
    first.finish()
    if second:
        second.finish()
        for control, with_late in zip(first.controls, second.controls, strict=True):
            control.add_late(with_late)
    for log in ((second and second.orphans) or first.orphans).values():
        period.logs[log].miss("")
    return [_result(control, period) for control in first.controls]


def _result(control: Control, period: Period) -> Json:
    if not control.exception_count and (earlier := _failed_before(control, period)):
        control.exception(earlier, "failed this control in an earlier pack of this period")
    own = PLATFORM_LOG if control.of_platform else period.log
    read = [s for log, s in period.logs.items() if not control.of_platform or log == PLATFORM_LOG]
    coverage = _coverage(period, period.logs.get(own, LogState()).began, read)
    remedies = [record for record in period.later if control.exception_count and control.remedied_by(record)]
    return control.result(missing=coverage["missing_records"]) | {
        "coverage": coverage,
        "late_records": period.late_count,
        "remediation": [record.cited() for record in remedies[:MAX_LISTED]],
    }


def _failed_before(control: Control, period: Period) -> Record | None:
    """What a failure rested on can expire. That it failed stays."""
    for pack in period.draws:
        same = (pack.name, pack.details["from"], pack.details["to"]) == (PACKED, period.start, period.end)
        if same and pack.details["results"].get(control.definition.id) == "fail":
            return pack
    return None


def _coverage(period: Period, began: str, logs: Sequence[LogState]) -> Json:
    """The part of the period for which the log existed and has lost nothing."""
    since = min(period.end, max(period.start, began or period.end, *(log.last_missing for log in logs)))
    window = period.window
    fraction = (window.end - datetime.fromisoformat(since)) / (window.end - window.start)
    return {
        "from": since,
        "to": period.end,
        "percent": int(fraction * 10_000) / 100,
        "missing_records": sum(log.missing for log in logs),
    }
