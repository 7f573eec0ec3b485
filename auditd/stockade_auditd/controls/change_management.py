"""The control over what is deployed."""

from collections.abc import Iterator
from datetime import timedelta

from stockade_auditd.controls.control import Control, Definition
from stockade_auditd.controls.record import Record

GATE_CHECK = "gate"


class ChangeManagement(Control):
    definition = Definition(
        "change-management",
        "Change management",
        "Each running version is a commit that passed the change gate on a protected branch, "
        "and an emergency change gets its ticket within {emergency_ticket_days} days.",
        "starts of a service in the window, and each service's last start before it",
        ("CC8.1",),
        ("CM-3", "CM-4", "CM-5"),
        ("KSI-CMT-LMC", "KSI-CMT-VTD"),
    )

    def finish(self) -> None:
        starts = [start for start in self.history.service_starts() if start.at < self.window.end]
        running = {start.details.get("service"): start.id for start in starts if start.at < self.window.start}
        accounted: set[str] = set()
        faults: dict[str, str | None] = {}
        for start in starts:
            commit = str(start.details.get("commit") or "")
            if commit and commit not in faults:
                faults[commit] = self._fault(commit, accounted)
            if start.at in self.window or start.id in running.values():
                self._judge(start, commit, faults.get(commit))
        if self.population:
            self._check_emergencies()
            self._check_protection(starts[-1])

    def _judge(self, start: Record, commit: str, fault: str | None) -> None:
        self.population += 1
        result = self.history.gate_results.get(commit)
        said = (
            "no gate result"
            if not result
            else result.details["classification"]
            if result.details["passed"]
            else "failed"
        )
        version = f"{start.details.get('service')} {start.details.get('version')}"
        self.reported_apart[f"starts of {version} at {commit[:12] or 'no commit'} ({said})"] += 1
        if not commit:
            self.exception(start, "ran code that names no commit")
        elif start.details.get("modified"):
            self.exception(start, f"ran {commit[:12]} with changes that were not committed")
        elif fault:
            self.exception(start, f"ran {commit[:12]}, {fault}")

    def _fault(self, commit: str, accounted: set[str]) -> str | None:
        """Gate results must lead back, without a hole, to a commit that ran before."""
        results = self.history.gate_results
        first, trail, at = not accounted, [commit], commit
        fault = None if commit in results else "which has no gate result"
        while not fault and at not in accounted:
            if at not in results:
                fault = None if first else f"and the changes up to {at[:12]} have no gate result"
                break
            if not results[at].details["passed"]:
                fault = (
                    "which failed the gate"
                    if at == commit
                    else f"which builds on {at[:12]}, and that failed the gate"
                )
            elif (at := results[at].details["base"]) in trail:
                fault = "whose gate result compared it with itself"
            trail.append(at)
        accounted.update([commit] if fault else trail)
        return fault

    def _check_emergencies(self) -> None:
        results = self.history.gate_results.values()
        tickets = {
            diff: result.at
            for result in results
            if result.details["passed"]
            for diff in result.details["tickets"]
        }
        for result in results:
            due = result.at + timedelta(days=self.thresholds.emergency_ticket_days)
            for diff in result.details["emergencies"]:
                if result.at in self.window:
                    self.reported_apart["emergency changes"] += 1
                if min(tickets.get(diff, self.window.end), self.window.end) > max(due, self.window.start):
                    self.exception(result, "was an emergency change, and its ticket did not follow in time")

    def _check_protection(self, start: Record) -> None:
        timelines = self.history.settings["branch_protection.recorded"].values()
        settings = [
            record for timeline in timelines for record in timeline.during(self.window.start, self.window.end)
        ]
        if not settings:
            self.exception(start, "has no recorded protection", "the deployed branch")
        for record in settings:
            for weakness in _weaknesses(record):
                self.exception(record, weakness)


def _weaknesses(protection: Record) -> Iterator[str]:
    details = protection.details
    if GATE_CHECK not in details["required_checks"]:
        yield f"does not require the check `{GATE_CHECK}`"
    if not (details["approving_reviews"] and details["code_owner_reviews"]):
        yield "does not require a review by the code's owners"
    if not details["binds_admins"]:
        yield "lets administrators pass its rules by"
    if details["force_pushes"]:
        yield "allows force pushes"
