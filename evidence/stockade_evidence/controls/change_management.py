"""The control over what is deployed."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from stockade_evidence.controls.control import Control, Definition
from stockade_evidence.controls.record import Record

GATE_CHECK = "gate"
BRANCH = "the deployed branch"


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

    of_platform = True

    def finish(self) -> None:
        starts = [start for start in self.history.service_starts() if start.at < self.window.end]
        running = {start.details.get("service"): start.id for start in starts if start.at < self.window.start}
        accounted: set[str] = set()
        before: dict[str, set[str]] = {}
        for start in starts:
            commit, since = str(start.details.get("commit") or ""), max(start.at, self.window.start)
            fault = None
            if commit:
                fault, trail = self._fault(commit, before.setdefault(commit, set(accounted)), since)
                accounted.update([commit] if fault else trail)
            if start.at in self.window or start.id in running.values():
                self._judge(start, commit, self._result(commit, since), fault)
        if self.population:
            self._check_emergencies()
            self._check_protection(starts[-1])

    def _result(self, commit: str, since: datetime) -> Record | None:
        """A failure that stood while the commit ran is not undone by recording a pass afterwards."""
        timeline = self.history.gate_results.get(commit)
        results = timeline.during(since, self.window.end) if timeline else []
        failed = next((result for result in results if not result.details["passed"]), None)
        return failed or (results[-1] if results else None)

    def _judge(self, start: Record, commit: str, result: Record | None, fault: str | None) -> None:
        self.population += 1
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

    def _fault(self, commit: str, accounted: set[str], since: datetime) -> tuple[str | None, list[str]]:
        """Gate results must lead back, without a hole, to a commit that ran before."""
        trail, at = [commit], commit
        while at == commit or at not in accounted:
            result = self._result(at, since)
            if result is None and at == commit:
                return "which has no gate result", trail
            if result is None:
                return (f"and the changes up to {at[:12]} have no gate result" if accounted else None), trail
            if not result.details["passed"]:
                which = "which" if at == commit else f"which builds on {at[:12]}, and that"
                return f"{which} failed the gate", trail
            if at in accounted:
                break
            if (at := result.details["base"]) in trail:
                return "whose gate result compared it with itself", trail
            trail.append(at)
        return None, trail

    def remedied_by(self, record: Record) -> bool:
        if record.name == "branch_protection.recorded":
            return bool({record.resource, BRANCH} & self.culprits()) and not any(_weaknesses(record))
        named = any(record.resource[:12] in reason for _, reason in self._exceptions)
        concerned = named or bool(record.details.get("tickets"))
        return record.name == "change.gated" and record.details["passed"] and concerned

    def _check_emergencies(self) -> None:
        results = [result for line in self.history.gate_results.values() for _, result in line.changes]
        results.sort(key=lambda result: result.at, reverse=True)  # So that the first record of each decides.
        tickets = {
            diff: result.at
            for result in results
            if result.details["passed"]
            for diff in result.details["tickets"]
        }
        emergencies = {diff: result for result in results for diff in result.details["emergencies"]}
        for diff, result in emergencies.items():
            due = result.at + timedelta(days=self.thresholds.emergency_ticket_days)
            if result.at in self.window:
                self.reported_apart["emergency changes"] += 1
            if tickets.get(diff, self.window.end) > max(due, self.window.start):
                self.exception(result, "was an emergency change, and its ticket did not follow in time")

    def _check_protection(self, start: Record) -> None:
        settings = self.history.in_force("branch_protection.recorded", self.window)
        if "repository" in start.details:  # The first release did not record where its code came from.
            path = str(start.details["repository"]).partition("/")[2]
            ours = f"{path}/branches/{start.details['branch']}".lower()
            settings = [record for record in settings if record.resource.lower() == ours]
        if not settings:
            self.exception(start, "has no recorded protection", BRANCH)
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
