"""The control over the age and the scans of images."""

from datetime import datetime, timedelta

from stockade_auditd.controls.control import Context, Control, Definition
from stockade_auditd.controls.executions import Execution
from stockade_auditd.controls.history import Generation
from stockade_auditd.controls.record import Record, moment, shown

# A generation is scanned once it is registered, so its first sandboxes may start before the result.
FIRST_SCAN = timedelta(days=1)
_SCANNED = ("clean", "findings")


class ImageFreshness(Control):
    definition = Definition(
        "image-freshness",
        "Image age and scans",
        "Each image in use is at most {image_age_days} days old, was scanned within {scan_days} days, and "
        "has no finding past its deadline that was not accepted.",
        "image generations in use in the window",
        ("CC7.1",),
        ("RA-5", "SI-2"),
        ("KSI-SCR-MON",),
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._reported: dict[str, set[str]] = {}

    def judge(self, execution: Execution) -> None:
        for run in execution.runs(self.window):
            start = run.start
            if start.details.get("purpose") == "build":  # It starts from an empty filesystem.
                self.reported_apart["machines that built an image"] += 1
                continue
            reported = self._reported.setdefault(start.generation, set())
            last_use = min(run.until or self.window.end, self.window.end)
            for when in (max(start.at, self.window.start), last_use):
                for kind, fault in self._faults(start, when).items():
                    if fault and kind not in reported:
                        reported.add(kind)
                        self.exception(
                            start, f"({start.template}) {fault}", start.generation or start.resource
                        )
        self.population = len(self._reported)

    def _faults(self, start: Record, when: datetime) -> dict[str, str | None]:
        generation = self.history.generations.get(start.generation)
        built = generation and generation.registered and moment(generation.registered.details.get("built_at"))
        if not generation or not built:
            return {"age": "has no record of when it was built"}
        too_old = when - built > timedelta(days=self.thresholds.image_age_days)
        return {
            "age": f"was in use {(when - built).days} days after it was built" if too_old else None,
            "scan": None if self._scanned(generation, when) else f"was in use unscanned at {shown(when)}",
            "finding": _overdue(generation, when),
        }

    def _scanned(self, generation: Generation, when: datetime) -> bool:
        since = when - timedelta(days=self.thresholds.scan_days)
        until = max(when, generation.state.changes[0][0] + FIRST_SCAN)
        return any(since <= at <= until and scan.result in _SCANNED for at, scan in generation.scans.changes)


def _overdue(generation: Generation, when: datetime) -> str | None:
    standing = [scan for at, scan in generation.scans.changes if at <= when and scan.result != "not_scanned"]
    for finding in standing[-1].findings if standing else ():
        acceptance = generation.accepted.get((finding.advisory, finding.package))
        decided = acceptance and acceptance.at <= when and moment(acceptance.details.get("until"))
        if finding.due < when and not any(end and end >= when for end in (finding.accepted_until, decided)):
            return f"was in use with {finding.advisory} in {finding.package}, due by {shown(finding.due)}"
    return None
