"""The control over clocks."""

from datetime import datetime, timedelta

from stockade_auditd.controls.control import Context, Control, Definition
from stockade_auditd.controls.executions import Execution, Run
from stockade_auditd.controls.record import Record


class ClockIntegrity(Control):
    definition = Definition(
        "clock-integrity",
        "Clock integrity",
        "Hosts keep synchronised time, and each guest's clock is within {clock_offset_ms} ms of its host's "
        "before its first command.",
        "creates, forks and wakes in the window",
        ("CC7.2",),
        ("AU-8", "SC-45", "SC-45(1)"),
        ("KSI-MLA-OSM",),
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._named: set[tuple[str, str]] = set()

    def judge(self, execution: Execution) -> None:
        for run in execution.runs(self.window):
            if run.start.at not in self.window or run.failed_to_start:
                continue
            ready = _ready(execution, run)
            offset = ready and ready.details.get("clock_offset_ms")
            if not ready and not _had_time(run, self.window.end):
                self.reported_apart["machines that were still starting"] += 1
                continue
            self.population += 1
            if not isinstance(offset, int | float):
                self.exception(run.start, "has no record that its clock was set")
            elif abs(offset) > self.thresholds.clock_offset_ms:
                self.exception(run.start, f"started with its clock {offset:.0f} ms from its host's")
            host = self.history.host(run.start)
            if not (host and host.details.get("clock_synchronized") is True):
                self._name_host(run.start, "ran guests with no record that its clock is synchronised")

    def see(self, record: Record) -> None:
        recorded = datetime.fromisoformat(record.event["log"]["header"]["recorded_at"])
        ahead = record.at - recorded > timedelta(milliseconds=self.thresholds.clock_offset_ms)
        if ahead and recorded in self.window:
            self._name_host(record, "dated a record later than the log received it")

    def _name_host(self, record: Record, fault: str) -> None:
        culprit = record.host or record.event["log"]["header"]["producer"]
        if (culprit, fault) not in self._named:
            self._named.add((culprit, fault))
            self.exception(record, fault, culprit)


def _ready(execution: Execution, run: Run) -> Record | None:
    reports = (record for record in execution.changes if record.name == "sandbox.ready")
    return next((r for r in reports if run.start.at <= r.at <= (run.until or r.at)), None)


def _had_time(run: Run, horizon: datetime) -> bool:
    return run.until is not None or horizon - run.start.at > timedelta(minutes=5)
