"""The control over backups."""

from datetime import timedelta

from stockade_evidence.controls.control import Control, Definition
from stockade_evidence.controls.record import Record, moment, shown
from stockade_evidence.entry import format_time


class RestoreTest(Control):
    definition = Definition(
        "restore-test",
        "Restore test",
        "A recent backup is restored and checked at least every {restore_test_days} days, "
        "and no such test fails.",
        "restore tests in the window",
        ("A1.2", "A1.3"),
        ("CP-4", "CP-9", "CP-9(1)", "CP-10"),
        ("KSI-RPL-ABO", "KSI-RPL-TRC"),
    )

    of_platform = True

    def _counts(self, test: Record) -> bool:
        """Testing one old backup again and again says nothing of those made since."""
        age = test.at - (moment(test.details.get("taken_at")) or test.at)
        return test.done and age <= timedelta(days=self.thresholds.restore_test_days)

    def remedied_by(self, record: Record) -> bool:
        return record.name == "backup.tested" and self._counts(record)

    def finish(self) -> None:
        tests = sorted(self.history.restore_tests, key=lambda test: test.at)
        for test in tests:
            if test.at in self.window:
                self.population += 1
                if not test.done:
                    self.exception(test, f"did not restore ({test.reason})")
        # The clock starts with the install, so that never testing is not "no data" for ever.
        began = self.history.began
        installed = [min(start.at, began or start.at) for start in self.history.service_starts()[:1]]
        marks = sorted([*installed, *(test.at for test in tests if self._counts(test))])
        marks = [mark for mark in marks if mark < self.window.end]
        period = timedelta(days=self.thresholds.restore_test_days)
        for last, following in zip(marks, [*marks[1:], self.window.end], strict=False):
            if following > max(last + period, self.window.start):
                reason = f"had no restore test that passed between {shown(last)} and {shown(following)}"
                self.list_exception("backups", reason, event_id="", at=format_time(last + period), org="")
