"""The control over deletes and their receipts."""

from dataclasses import replace
from datetime import datetime, timedelta

from stockade_evidence.controls.control import Context, Control, Definition
from stockade_evidence.controls.executions import DESTROYED, Execution, Recent
from stockade_evidence.controls.record import Record, moment, shown

RECEIPT = "deletion.completed"
_DELETES = ("deletion.requested", "snapshot.deleted", "volume.deleted", "app.deleted", "database.deleted")
_RECLAIMED = ("guest_memory_and_disk_reclaimed", "hibernated_image_key_destroyed")


class Deletion(Control):
    definition = Definition(
        "deletion",
        "Deletion",
        "An ended machine's memory and disk are reclaimed, and each delete has a checked receipt within "
        "{deletion_hours} hours.",
        "machines that ended, and deletes that were completed or overdue, in the window",
        ("CC6.5", "C1.1", "C1.2"),
        ("MP-6", "SI-12", "SC-4"),
        ("KSI-SVC-RUD", "KSI-SVC-PRR"),
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._pending: dict[str, Record] = {}
        self._completed = Recent()

    def see(self, record: Record) -> None:
        """One receipt covers a sandbox and its snapshots. A host's record lacks the receipt's id."""
        if record.at >= self.window.end or not (record.name == RECEIPT or owes_receipt(record)):
            return
        asked = replace(record, at=moment(record.details.get("requested_at")) or record.at)
        key = record.details.get("deletion_id") or record.resource
        if record.name == RECEIPT and record.done:
            waiting = [self._pending.pop(name, asked) for name in (key, record.resource)]
            self._settle(min(asked, *waiting, key=lambda each: each.at), record.at)
            self._completed.add(key)
            self._completed.add(record.resource)
        # A receipt is owed even if its job was never made. Another service may have recorded it already.
        elif owes_receipt(record) and key not in self._completed:
            self._pending.setdefault(key, asked)

    def judge(self, execution: Execution) -> None:
        if (ended := execution.ended) and ended.at in self.window:
            self.population += 1
            if ended.event.get("data_disposition") not in _RECLAIMED:
                disposition = ended.event.get("data_disposition") or "none recorded"
                self.exception(
                    ended, f"has no record that its memory and disk were reclaimed ({disposition})"
                )

    def finish(self) -> None:
        for asked in {asked.resource: asked for asked in self._pending.values()}.values():
            self._settle(asked, None)

    def _settle(self, asked: Record, completed: datetime | None) -> None:
        due = asked.at + timedelta(hours=self.thresholds.deletion_hours)
        if (completed is None or completed > due) and self.window.overlaps(due, completed):
            self.population += 1
            self.exception(asked, f"was deleted, and had no receipt by {shown(due)}")
        elif completed and completed in self.window:
            self.population += 1
        elif self.window.overlaps(asked.at, completed):
            self.reported_apart["deletes that were still in progress"] += 1


def owes_receipt(record: Record) -> bool:
    deleted = record.name in _DELETES and record.done
    return deleted or (record.name, record.reason) in (
        (DESTROYED, "client_kill"),
        ("alert.raised", "deletion_overdue"),
    )
