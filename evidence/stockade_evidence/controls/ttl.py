"""The control over deadlines."""

from datetime import datetime, timedelta

from stockade_evidence.controls.control import Control, Definition
from stockade_evidence.controls.executions import CREATED, Execution
from stockade_evidence.controls.record import Record, moment, shown


class Ttl(Control):
    definition = Definition(
        "ttl",
        "Time to live",
        "Each sandbox that is not persistent is gone within {ttl_grace_seconds} seconds of its deadline.",
        "sandboxes that ended or fell due in the window",
        ("CC6.5", "C1.2"),
        ("SI-12", "SI-14", "SC-4"),
        ("KSI-SVC-RUD",),
    )

    def judge(self, execution: Execution) -> None:
        created = execution.created
        if "expires_at" not in created.details:
            self.population += 1
            self.exception(created, "has no recorded deadline")
            return
        steps = [r for r in execution.lifecycle() if "expires_at" in r.details and r is not execution.ended]
        ends = [*(step.at for step in steps[1:]), execution.ended.at if execution.ended else self.window.end]
        late = next(filter(None, map(self._overrun, steps, ends)), None)
        last = next((step for step in reversed(steps) if step.at < self.window.end), created)
        if late:
            self.population += 1
            self.exception(*late)
        elif moment(last.details["expires_at"]) is None:
            self._without_deadline(last)
        elif execution.ended and execution.ended.at in self.window:
            self.population += 1
        else:
            self.reported_apart["sandboxes that were not yet due"] += 1

    def _without_deadline(self, step: Record) -> None:
        if step.details.get("persistent"):
            self.reported_apart["persistent sandboxes"] += 1
        elif step.name == CREATED:
            self.population += 1
            self.exception(step, "has no deadline and is not persistent")
        else:
            self.reported_apart["sandboxes that are hibernated without a deadline"] += 1

    def _overrun(self, step: Record, until: datetime) -> tuple[Record, str] | None:
        deadline = moment(step.details["expires_at"])
        if deadline is None:
            return None
        allowed = deadline + timedelta(seconds=self.thresholds.ttl_grace_seconds)
        if until > allowed and self.window.overlaps(allowed, until):
            return step, f"was due at {shown(deadline)}, and had no record of its end by {shown(until)}"
        return None

    def see(self, record: Record) -> None:
        if record.name == "alert.raised" and record.reason == "ttl_overrun" and record.at in self.window:
            self.exception(record, "was found running past its deadline")
