"""The control over clocks."""

from datetime import datetime, timedelta

from stockade_evidence.controls.control import Context, Control, Definition
from stockade_evidence.controls.executions import CREATED, WOKEN, Execution, Run
from stockade_evidence.controls.record import Record

# A machine runs only once its record is stored, so that record cannot be much older than its arrival.
STORING = timedelta(minutes=5)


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
        self._dated_back: dict[str, Record] = {}
        self._latest: dict[str, datetime] = {}

    def judge(self, execution: Execution) -> None:
        for run in execution.runs(self.window):
            if run.failed_to_start:
                continue
            hosts = self.history.host(run.start.host, *run.within(self.window))
            if not all(host and host.details.get("clock_synchronized") is True for host in hosts):
                self._name_host(run.start, "ran guests with no record that its clock is synchronised")
            if run.start.at not in self.window:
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

    def see(self, record: Record) -> None:
        recorded, log = record.recorded_at, record.event["tenant"]["org_id"]
        latest = self._latest[log] = max(recorded, self._latest.get(log, recorded))
        if latest in self.window and latest - recorded > STORING:
            self.exception(record, "had its clock set back", "auditd")
        if recorded not in self.window:
            return
        if record.at - recorded > timedelta(milliseconds=self.thresholds.clock_offset_ms):
            self._name_host(record, "dated a record later than the log received it")
        if record.name in (CREATED, WOKEN):
            self._dated_back.pop(record.resource, None)
            if recorded - record.at > STORING:
                self._dated_back[record.resource] = record
        elif record.name == "sandbox.ready" and (start := self._dated_back.pop(record.resource, None)):
            self._name_host(start, "dated a machine's start long before the log received it")

    def remedied_by(self, record: Record) -> bool:
        return record.resource in self.culprits() and record.details.get("clock_synchronized") is True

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
