"""The control over outbound traffic."""

from collections import Counter
from datetime import timedelta
from functools import lru_cache

from stockade_evidence.breadth import MOST_ADDRESSES, Breadth
from stockade_evidence.controls.control import Context, Control, Definition
from stockade_evidence.controls.executions import Execution, Run
from stockade_evidence.controls.record import Record, Timeline
from stockade_evidence.entry import Json

# A sandbox's entries are recorded once it has started.
STARTING = timedelta(minutes=5)
MAX_POLICIES_SHOWN = 200

Used = tuple[str, str, tuple[str, ...]]
"""An org, a policy's label and its entries."""

_breadth = lru_cache(maxsize=1024)(Breadth.of)


class Egress(Control):
    definition = Definition(
        "egress",
        "Egress",
        "Each execution's outbound traffic is denied, except to destinations that a policy allows. No policy "
        f"allows more than {MOST_ADDRESSES:,} public addresses, or every name under a public suffix.",
        "executions that ran in the window",
        ("CC6.6", "CC6.7"),
        ("SC-7", "SC-7(5)", "AC-4"),
        ("KSI-CNA-RNT",),
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._used: Counter[Used] = Counter()

    def judge(self, execution: Execution) -> None:
        runs = execution.runs(self.window)
        self.population += bool(runs)
        lists: set[Used] = set()
        in_force = [(record, label, run) for run in runs for record, label in self._policies(execution, run)]
        faults = [(record, self._fault(record, label, run, lists)) for record, label, run in in_force]
        self._used.update(lists)
        if found := next(((record, fault) for record, fault in faults if fault), None):
            self.exception(*found)

    def _policies(self, execution: Execution, run: Run) -> list[tuple[Record, str]]:
        first = (run.start, str(run.start.isolation.get("egress_policy", "")))
        policies: Timeline[tuple[Record, str]] = Timeline([(run.start.at, first)])
        for change in self.history.egress_changes.get(execution.id, ()):
            if change.at >= run.start.at:
                policies.set(change.at, (change, str(change.details.get("egress_policy", ""))))
        later = policies.during(*run.within(self.window))
        # A change in the same millisecond must not hide the first policy.
        return [first, *later] if run.start.at in self.window else later

    def _fault(self, record: Record, label: str, run: Run, used: set[Used]) -> str | None:
        mode = label.partition(":")[0]
        if mode == "deny-all":
            return None
        if mode != "allow-list":
            return f"ran under a policy that denies nothing ({label or 'none recorded'})"
        lists = self.history.allow_lists(record, label)
        if not lists:
            starting = run.failed_to_start or self.window.end - run.start.at < STARTING
            return None if starting else f"ran under a policy whose entries are not recorded ({label})"
        used.update((record.org, label, entries) for entries in lists)
        excess = next(filter(None, (_breadth(entries).excess for entries in lists)), None)
        return excess and f"ran under a policy that is open in effect ({label}): {excess}"

    def see(self, record: Record) -> None:
        if record.name == "firewall.repaired" and record.at in self.window:
            self.exception(
                record, "had its firewall rules changed from outside Stockade, until they were repaired"
            )

    def shown(self) -> Json:
        listed = [
            {
                "policy": label,
                "org": org,
                "executions": count,
                "addresses": _breadth(entries).addresses,
                "names": _breadth(entries).names,
                "open_in_effect": bool(_breadth(entries).excess),
                "allow": list(entries),
            }
            for (org, label, entries), count in self._used.items()
        ]
        listed.sort(key=lambda row: (row["open_in_effect"], row["addresses"], row["names"]), reverse=True)
        return {"policies": listed[:MAX_POLICIES_SHOWN], "policy_count": len(listed)}
