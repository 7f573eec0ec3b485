"""The control over the registry of images."""

from datetime import timedelta

from stockade_evidence.controls.control import Control, Definition
from stockade_evidence.controls.executions import WOKEN, Execution
from stockade_evidence.controls.record import Record

# A rollout retires the old generation while creates that were admitted under it are still starting.
IN_FLIGHT = timedelta(minutes=2)


class ApprovedImages(Control):
    definition = Definition(
        "approved-images",
        "Approved images",
        "Each machine starts from an approved image, or from a snapshot of one that is not revoked.",
        "creates, forks and wakes in the window",
        ("CC6.8", "CC7.1"),
        ("CM-2", "CM-7", "CM-7(5)", "SI-7"),
        ("KSI-SVC-VRI", "KSI-CMT-RMV"),
    )

    def judge(self, execution: Execution) -> None:
        for run in execution.runs(self.window):
            if run.start.at in self.window:
                self.population += 1
                if state := self._forbidden_state(run.start):
                    named = run.start.generation or "no recorded generation"
                    self.exception(run.start, f"started from {named}, which was {state}")

    def _forbidden_state(self, start: Record) -> str | None:
        generation = self.history.generations.get(start.generation)
        state = generation and generation.state.at(start.at)
        if not generation or not state:
            return "not in the registry"
        restored = start.name == WOKEN or start.details.get("from_snapshot") or start.details.get("parent_id")
        since = generation.state.changes[0][0] if restored else start.at - IN_FLIGHT
        was_approved = "approved" in generation.state.during(since, start.at)
        return None if state == "approved" or (state == "retired" and was_approved) else state
