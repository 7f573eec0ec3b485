"""The control over the log itself."""

from contextlib import closing
from datetime import UTC, datetime

from stockade_auditd.controls.control import Context, Control, Definition
from stockade_auditd.controls.record import Record
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import LOSS_EVENT, Entry, Json, format_time
from stockade_evidence.erasures import Erasures
from stockade_evidence.errors import VerificationError
from stockade_evidence.merkle import Frontier
from stockade_evidence.sequences import Sequences

_STRAYS = ("stray_machine", "unknown_machine")
EXPIRED = "records of this window that have expired, and could not be evaluated"


class CompleteLogging(Control):
    """A damaged entry cannot be trusted to say when it is from, so damage counts in every window."""

    definition = Definition(
        "complete-logging",
        "Complete logging",
        "Every machine has a record, and no record is missing, altered or erased before its time.",
        "log entries of the window",
        ("CC7.2", "CC2.1"),
        ("AU-2", "AU-3", "AU-9", "AU-11", "AU-12"),
        ("KSI-MLA-LET", "KSI-MLA-OSM"),
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._span = (format_time(self.window.start), format_time(self.window.end))
        self._begin_log()

    def _begin_log(self) -> None:
        self._tree, self._sequences = Frontier(), Sequences()
        self._erasures = Erasures(format_time(datetime.now(UTC)))
        self._before_window = 0

    def check(self, line: Json, log: str) -> Entry | None:
        """Take the next entry of a log, and return it unless it is damaged."""
        try:
            entry = Entry.check(line)
        except VerificationError as error:
            event_id = str(line.get("event_id", ""))
            self._fault(
                log, event_id or f"entry {self._tree.size}", f"does not match its hash: {error}", event_id
            )
            self._tree.append(bytes.fromhex(line["log"]["leaf_hash"]))
            return None
        header = entry.header
        self._tree.append(entry.leaf)
        self._erasures.add(entry)
        if header["recorded_at"] < self._span[0]:
            self._before_window = entry.index + 1
        if not self._sequences.add(header["producer"], header["sequence"], entry.index, header["event_id"]):
            self._fault(
                log, header["producer"], f"used the number {header['sequence']} twice", header["event_id"]
            )
        if self._span[0] <= header["occurred_at"] < self._span[1]:
            self.population += 1
            if entry.event is None and header["retention_class"] == "security-audit":
                self.reported_apart[EXPIRED] += 1
        return entry

    def end_log(self, log: str, checkpoint: Checkpoint) -> None:
        if (self._tree.size, self._tree.root()) != (checkpoint.size, checkpoint.root):
            self._fault(log, checkpoint.origin, "does not hold the entries that its checkpoint signed")
        for gap in self._sequences.gaps():
            # A gap that showed before the window began can hold nothing from within it.
            if gap.index >= self._before_window:
                self._fault(log, gap.producer, f"has a gap: {gap}", gap.event_id)
        with closing(self._erasures):
            for fault in self._erasures.faults():
                self._fault(
                    log, fault.event_id or "", fault.message.removeprefix("it "), fault.event_id or ""
                )
        self._begin_log()

    def see(self, record: Record) -> None:
        if record.name == "alert.raised" and record.reason in _STRAYS and record.at in self.window:
            self.exception(record, "was found running with no record of it")
        elif record.name == LOSS_EVENT and record.at in self.window:
            self.exception(record, f"was restored without all that it had published ({record.reason})")

    def finish(self) -> None:
        self._erasures.close()

    def _fault(self, log: str, culprit: str, reason: str, event_id: str = "") -> None:
        self.list_exception(culprit, reason, event_id=event_id, at="", org=log)
