"""The control over the log itself."""

from collections import defaultdict
from datetime import datetime, timedelta

from stockade_evidence.controls.control import Context, Control, Definition
from stockade_evidence.controls.record import Record
from stockade_evidence.entry import LOSS_EVENT, Json, format_time
from stockade_evidence.excerpt import SECURITY, Item, Section
from stockade_evidence.sequences import Sequences

_STRAYS = ("stray_machine", "unknown_machine")
_DAY = timedelta(days=1)
EXPIRED = "records of this window that have expired, and could not be evaluated"


class CompleteLogging(Control):
    definition = Definition(
        "complete-logging",
        "Complete logging",
        "Every machine has a record, and no record is missing, altered or kept for less than the stated "
        "period.",
        "log entries of the window",
        ("CC7.2", "CC2.1"),
        ("AU-2", "AU-3", "AU-9", "AU-11", "AU-12"),
        ("KSI-MLA-LET", "KSI-MLA-OSM"),
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._start, self._end = format_time(self.window.start), format_time(self.window.end)
        self._now = format_time(context.now)
        self._sequences: dict[str, Sequences] = defaultdict(Sequences)
        configured = self.history.latest("audit.configured", self.window.end)
        self._stated_days: float | None = (
            configured[-1].details.get("retention_days", {}).get(SECURITY) if configured else None
        )

    def check(self, section: Section, item: Item, *, late: bool, whole: bool) -> None:
        """Take the next entry. `whole` is false for the platform's log in an org's excerpt."""
        header, log = item.header, section.log
        if item.damage:
            self._fault(log, header["event_id"], f"does not match its hash: {item.damage}", header)
        if whole and item.index < section.span.start:
            self._sequences[log].resume(header["producer"], header["sequence"])
        elif whole and not late:
            numbered = (header["producer"], header["sequence"], item.index, header["event_id"])
            if not self._sequences[log].add(*numbered):
                self._fault(log, header["producer"], f"used the number {header['sequence']} twice", header)
        if not any(self._start <= header[date] < self._end for date in ("occurred_at", "recorded_at")):
            return
        self.population += whole and not late
        if header["retention_class"] == SECURITY:
            self._check_life(log, header)
        if not (item.event or item.withheld or item.damage):
            if (header["expires_at"] or "never") > self._now:
                self._fault(log, header["event_id"], "was erased before its time", header)
            elif header["retention_class"] == SECURITY:
                self.reported_apart[EXPIRED] += 1

    def _check_life(self, log: str, header: Json) -> None:
        if not (self._stated_days and header["expires_at"]):
            return
        life = datetime.fromisoformat(header["expires_at"]) - datetime.fromisoformat(header["recorded_at"])
        if life + timedelta(seconds=1) < self._stated_days * _DAY:
            reason = (
                f"has records that are kept for {life / _DAY:g} days, not the stated {self._stated_days:g}"
            )
            self._fault(log, log, reason, header)

    def wrong_root(self, section: Section) -> None:
        reason = "does not hold the entries that its checkpoint signed"
        self.list_exception(section.checkpoint.origin, reason, event_id="", at="", org=section.log)

    def see(self, record: Record) -> None:
        if record.name == "alert.raised" and record.reason in _STRAYS and record.at in self.window:
            self.exception(record, "was found running with no record of it")
        elif record.name == "alert.raised" and record.reason == "log_diverged" and record.at in self.window:
            self.exception(record, "no longer extends the checkpoint in its archive")
        elif record.name == LOSS_EVENT and record.at in self.window:
            self.exception(record, f"was restored without all that it had published ({record.reason})")

    def finish(self) -> None:
        for log, sequences in self._sequences.items():
            for gap in sequences.gaps():
                self.list_exception(gap.producer, f"has a gap: {gap}", event_id=gap.event_id, at="", org=log)

    def add_late(self, other: Control) -> None:
        """The second round is shown no headers, so its silence answers nothing."""
        self.add_exceptions_of(other)

    def shown(self) -> Json:
        return {"retention_days": self._stated_days}

    def _fault(self, log: str, culprit: str, reason: str, header: Json) -> None:
        self.list_exception(culprit, reason, event_id=header["event_id"], at=header["occurred_at"], org=log)
