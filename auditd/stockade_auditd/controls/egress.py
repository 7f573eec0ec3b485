"""The control over outbound traffic."""

from stockade_auditd.controls.control import Control, Definition
from stockade_auditd.controls.executions import Execution
from stockade_auditd.controls.record import Record, Timeline

ENFORCING = ("deny-all", "allow-list")


class Egress(Control):
    definition = Definition(
        "egress",
        "Egress",
        "Each execution's outbound traffic is denied, except to destinations that a policy allows.",
        "executions that ran in the window",
        ("CC6.6", "CC6.7"),
        ("SC-7", "SC-7(5)", "AC-4"),
        ("KSI-CNA-RNT",),
    )

    def judge(self, execution: Execution) -> None:
        runs = execution.runs(self.window)
        self.population += bool(runs)
        for run in runs:
            policies: Timeline[tuple[Record, str]] = Timeline()
            policies.set(run.start.at, (run.start, run.start.isolation.get("egress_policy", "")))
            for change in execution.changes:
                if change.name == "sandbox.egress_changed" and change.at >= run.start.at:
                    policies.set(change.at, (change, str(change.details.get("egress_policy", ""))))
            until = min(run.until or self.window.end, self.window.end)
            in_force = policies.during(max(run.start.at, self.window.start), until)
            if (
                run.start.at in self.window
            ):  # A change in the same millisecond must not hide the first policy.
                in_force.insert(0, policies.changes[0][1])
            for record, label in in_force:
                if label.partition(":")[0] not in ENFORCING:
                    self.exception(
                        record, f"ran under a policy that denies nothing ({label or 'none recorded'})"
                    )
                    return

    def see(self, record: Record) -> None:
        if record.name == "firewall.repaired" and record.at in self.window:
            self.exception(
                record, "had its firewall rules changed from outside Stockade, until they were repaired"
            )
