"""The control over the age and the scans of images."""

from datetime import datetime, timedelta

from stockade_evidence.controls.control import Context, Control, Definition
from stockade_evidence.controls.executions import Execution
from stockade_evidence.controls.history import Finding, Generation, Scan
from stockade_evidence.controls.record import Record, moment, shown

# A generation is scanned once it is registered, so its first sandboxes may start before the result.
FIRST_SCAN = timedelta(days=1)
# A host's new kernel is first named by the next daily scan.
NEXT_SCAN = timedelta(hours=25)
_SCANNED = ("clean", "findings")
_INSTANT = timedelta(milliseconds=1)


class ImageFreshness(Control):
    definition = Definition(
        "image-freshness",
        "Image age and scans",
        "Each image in use is at most {image_age_days} days old, was scanned with its kernel and agent "
        "within {scan_days} days against "
        "advisories at most {advisory_days} days old, and has no finding past its deadline that was not "
        "accepted. A deadline is at most 30 days if the finding is critical or high, 180 if low, else 90.",
        "image generations in use in the window",
        ("CC7.1",),
        ("RA-5", "SI-2"),
        ("KSI-SCR-MON",),
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._in_use: dict[tuple[str, str], list[tuple[datetime, datetime, Record]]] = {}

    def judge(self, execution: Execution) -> None:
        for run in execution.runs(self.window):
            if run.start.details.get("purpose") == "build":  # It starts from an empty filesystem.
                self.reported_apart["machines that built an image"] += 1
                continue
            used = (run.start.generation, str(run.start.isolation.get("guest_kernel")))
            uses, (since, until) = self._in_use.setdefault(used, []), run.within(self.window)
            if uses and since <= uses[-1][1] and uses[-1][0] <= until:
                uses[-1] = (min(since, uses[-1][0]), max(until, uses[-1][1]), uses[-1][2])
            else:
                # Only the first names the image in an exception, and keeping each would keep every record.
                uses.append((since, until, uses[0][2] if uses else run.start))

    def finish(self) -> None:
        self.population = len({name for name, _ in self._in_use})
        for (name, kernel), uses in self._in_use.items():
            start, generation = uses[0][2], self.history.generations.get(name)
            built = generation and generation.registered and generation.registered.details.get("built_at")
            faults = ["has no record of when it was built"]
            if generation and (built_at := moment(built)):
                faults = self._faults(generation, kernel, built_at, sorted(use[:2] for use in uses))
            for fault in faults:
                self.exception(start, f"({start.template}) {fault}", name or start.resource)

    def _faults(
        self, generation: Generation, kernel: str, built: datetime, uses: list[tuple[datetime, datetime]]
    ) -> list[str]:
        faults, age = [], max(until for _, until in uses) - built
        if age > timedelta(days=self.thresholds.image_age_days):
            faults.append(f"was in use {age.days} days after it was built")
        if when := _first_use(uses, self._unscanned(generation, kernel)):
            last = generation.scans.at(when + FIRST_SCAN)
            why = f" ({self._standing(last).replace('_', ' ')})" if last and not self._counts(last) else ""
            if last and not why and kernel not in last.kernels:
                why = f" (no scan covered the kernel {kernel} and the agent)"
            faults.append(f"was in use unscanned at {shown(when)}{why}")
        for finding, stretches in self._overdue(generation):
            if _first_use(uses, stretches):
                due = shown(finding.due)
                faults.append(f"was in use with {finding.advisory} in {finding.package}, due by {due}")
                break
        return faults

    def _standing(self, scan: Scan) -> str:
        oldest = scan.at - timedelta(days=self.thresholds.advisory_days)
        stale = scan.result in _SCANNED and not (scan.database_at and scan.database_at >= oldest)
        return "stale" if stale else scan.result

    def _counts(self, scan: Scan) -> bool:
        return self._standing(scan) in _SCANNED

    def _unscanned(self, generation: Generation, kernel: str) -> list[tuple[datetime, datetime]]:
        new_until = generation.state.changes[0][0] + FIRST_SCAN
        lasts = timedelta(days=self.thresholds.scan_days)
        counted = [scan for _, scan in generation.scans.changes if self._counts(scan)]
        times = [scan.at for scan in counted if kernel in scan.kernels]
        covered = [(self.window.start if at <= new_until else at, at + lasts) for at in times]
        if times and counted[0].at < times[0]:
            covered.append((times[0] - NEXT_SCAN, times[0]))
        return _without((self.window.start, self.window.end), covered)

    def _overdue(self, generation: Generation) -> list[tuple[Finding, list[tuple[datetime, datetime]]]]:
        scans = [scan for _, scan in generation.scans.changes if scan.result != "not_scanned"]
        found = []
        for scan, until in zip(scans, [*(each.at for each in scans[1:]), self.window.end], strict=False):
            for finding in scan.findings:
                if finding.due >= until:
                    continue
                decisions = generation.accepted.get((finding.advisory, finding.package), ())
                accepted = [(each.at, moment(each.details.get("until")) or each.at) for each in decisions]
                accepted += [(scan.at, finding.accepted_until)] if finding.accepted_until else []
                found.append((finding, _without((max(scan.at, finding.due + _INSTANT), until), accepted)))
        return found

    def remedied_by(self, record: Record) -> bool:
        mends = record.name == "finding.accepted" or record.details.get("result") in _SCANNED
        return mends and (record.details.get("generation") or record.resource) in self.culprits()


def _without(
    whole: tuple[datetime, datetime], parts: list[tuple[datetime, datetime]]
) -> list[tuple[datetime, datetime]]:
    left, (since, until) = [], whole
    for start, end in sorted(parts):
        if since < min(start, until):
            left.append((since, min(start, until)))
        since = max(since, end + _INSTANT)
    return [*left, (since, until)] if since < until else left


def _first_use(
    uses: list[tuple[datetime, datetime]], stretches: list[tuple[datetime, datetime]]
) -> datetime | None:
    overlaps = (
        max(since, start)
        for start, end in stretches
        for since, until in uses
        if since < end and until >= start
    )
    return next(overlaps, None)
