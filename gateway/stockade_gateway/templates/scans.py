"""Scans generations, at their build and on a schedule, and keeps their findings current."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlalchemy import or_, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_evidence.scan_findings import grouped
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.templates.approvals import Approvals
from stockade_gateway.templates.boot import NO_HOST, boot_packages
from stockade_gateway.templates.events import Scanned
from stockade_gateway.templates.jobs import ScanGenerations
from stockade_gateway.templates.model import OF_HOST
from stockade_gateway.templates.registry import Registry, registry_lock
from stockade_gateway.templates.scanner import Match, NotScanned, Scanner, Subject, subject_of
from stockade_gateway.templates.settings import SEVERITIES, Settings
from stockade_gateway.templates.tables import FindingRow, GenerationRow
from stockade_guest.images.packages import Inventory
from stockade_services.home import Home
from stockade_services.ids import new_id

_FINDINGS_PER_EVENT = 500
_BATCH = 200
_FIRST_SCAN = timedelta(seconds=30)
"""Whoever registers a generation scans it. The job steps in if that has not happened by then."""
# A generation that is gone is still scanned for a time, so that a new advisory shows past exposure.
_SCAN_REMOVED_FOR = timedelta(days=400)


def _family(subject: Subject) -> str:
    return subject.ecosystem.partition(":")[0]


@dataclass(frozen=True)
class _Result:
    matches: list[Match]
    scanned: set[str]
    """The families of the image's own packages that were looked at."""
    kernels: list[str]
    """The guest kernels that were looked at, each with its agent."""
    gaps: str
    database_at: datetime | None


class Scans:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        home: Home,
        orgs: Orgs,
        registry: Registry,
        approvals: Approvals,
        hosts: Hosts,
    ) -> None:
        self._store, self._settings, self._orgs = store, settings, orgs
        self._registry, self._approvals, self._hosts = registry, approvals, hosts
        self._scanner = Scanner(settings, home.path / "advisories")

    async def inventory(self, generation: str) -> Inventory:
        async with self._store.read() as session:
            stored = await session.scalar(
                select(GenerationRow.inventory).where(GenerationRow.id == generation)
            )
        return Inventory.model_validate(stored)

    async def queue_due(self) -> None:
        if await self._due():
            async with self._store.change() as change:
                change.enqueue(ScanGenerations())

    async def run(self, _: ScanGenerations) -> None:
        rows = await self._due()
        for start in range(0, len(rows), _BATCH):
            await self.scan(rows[start : start + _BATCH])

    async def _due(self) -> Sequence[GenerationRow]:
        """What has not been scanned for `scan_hours`, or since the database changed."""
        stale = now() - timedelta(hours=self._settings.scan_hours)
        changed = await asyncio.to_thread(self._scanner.database_arrived_at)
        if changed and stale < changed <= now():
            stale = changed
        missed = GenerationRow.scan_tried_at.is_(None) & (GenerationRow.created_at < now() - _FIRST_SCAN)
        if await self._hosts.open_to(""):
            hostless = GenerationRow.scan_note.contains(NO_HOST)
            missed |= hostless & (GenerationRow.scan_tried_at < now() - _FIRST_SCAN)
        return await self._registry.find(
            missed | (GenerationRow.scan_tried_at < stale),
            or_(GenerationRow.removed_at.is_(None), GenerationRow.removed_at > now() - _SCAN_REMOVED_FOR),
        )

    async def scan(self, rows: Sequence[GenerationRow], asked_by: Principal | None = None) -> None:
        """One run of the scanner per ecosystem serves all the rows. The policy is then applied to them."""
        began = now()  # A database that arrives during this scan makes another due.
        inventories = {row.id: await self._readable_inventory(row.id) for row in rows}
        subjects = {
            generation: {subject_of(inventory, package) for package in inventory.packages}
            for generation, inventory in inventories.items()
        }
        boot = await boot_packages(self._hosts)
        everything = {subject for own in subjects.values() for subject in own if subject} | boot.subjects
        matches: list[Match] = []
        failures: dict[str, str] = {}
        dates: dict[str, datetime | None] = {}
        for family in sorted({_family(subject) for subject in everything}):
            try:
                matches += await self._scanner.scan(family, [s for s in everything if _family(s) == family])
                dates[family] = await asyncio.to_thread(self._scanner.database_date, family)
            except NotScanned as failure:
                failures[family] = str(failure)
        of_boot = {_family(subject) for subject in boot.subjects}
        boot.gaps.update(failures[family] for family in of_boot & failures.keys())
        from_host = [
            replace(match, subject=match.subject._replace(name=match.subject.name + OF_HOST))
            for match in matches
            if match.subject in boot.subjects
        ]
        for row in rows:
            families = {_family(subject) for subject in subjects[row.id] if subject}
            gaps = {failures[family] for family in families & failures.keys()}
            gaps.update(f"Some {kind} packages could not be listed." for kind in inventories[row.id].unread)
            if None in subjects[row.id]:
                gaps.add("The image's distribution is not one that advisories are matched for.")
            if not subjects[row.id]:
                gaps.add("The image holds no record of any package.")
            scanned = families - failures.keys()
            used = [dates[family] for family in (families | of_boot) - failures.keys()]
            result = _Result(
                matches=[match for match in matches if match.subject in subjects[row.id]] + from_host,
                scanned=scanned,
                kernels=[] if boot.gaps else sorted(boot.kernels),
                gaps=" ".join(sorted(gaps | boot.gaps if scanned else gaps)),
                database_at=min(filter(None, used)) if used and all(used) else None,
            )
            await self._save(row, result, began, asked_by)

    def _status(self, result: _Result, has_findings: bool) -> tuple[str, str]:
        """With its note."""
        dated = result.database_at
        if not result.scanned:
            return "not_scanned", result.gaps
        if not dated or now() - dated > timedelta(days=self._settings.advisory_days):
            age = f"are of {dated:%Y-%m-%d}" if dated else "have no date"
            return "stale", f"The advisories {age}. Refresh the database. {result.gaps}".strip()
        return "partial" if result.gaps else "findings" if has_findings else "clean", result.gaps

    async def _save(
        self,
        of: GenerationRow,
        result: _Result,
        moment: datetime,
        asked_by: Principal | None,
    ) -> None:
        principal = asked_by or await self._orgs.system(of.org_id)
        scanned = result.scanned
        async with self._store.change(principal, lock=registry_lock(of.org_id)) as change:
            if (row := await change.get(GenerationRow, of.id)) is None:
                return  # It went with its org.
            findings = await self._reconcile(change, row, result)
            findings.sort(key=lambda finding: (finding.accepted_until or finding.due_at, finding.id))
            status, gaps = self._status(result, bool(findings))
            row.scan_status, row.scan_note, row.scan_tried_at = status, gaps, moment
            row.scanned_at = moment if scanned else row.scanned_at
            event = Scanned.of(
                row,
                result=status,
                note=gaps,
                ecosystems=sorted(scanned),
                database_at=result.database_at,
                kernels=result.kernels,
                counts=dict.fromkeys(SEVERITIES, 0) | Counter(finding.severity for finding in findings),
                findings=(listed := [_summary(finding) for finding in findings[:_FINDINGS_PER_EVENT]]),
                more_findings=grouped(map(_summary, findings[len(listed) :]), beside=listed),
            )
            change.record(
                event, status="completed" if scanned else "failed", reason="" if scanned else status
            )
            await self._approvals.apply_policy(change, row.org_id)

    async def _readable_inventory(self, generation: str) -> Inventory:
        """A damaged one counts as empty, and so as not scanned. It must not stop the scan of the others."""
        try:
            return await self.inventory(generation)
        except ValueError:
            return Inventory()

    async def _reconcile(
        self, session: AsyncSession, row: GenerationRow, result: _Result
    ) -> list[FindingRow]:
        """Return the findings that stand. Those of an ecosystem that was not scanned stay as they were."""
        of_template = (GenerationRow.org_id == row.org_id, GenerationRow.template == row.template)
        known = (await session.scalars(select(FindingRow).join(GenerationRow).where(*of_template))).all()
        own = {(f.advisory, f.package, f.version): f for f in known if f.generation == row.id}
        history: dict[tuple[str, str], list[FindingRow]] = {}
        for earlier in known:
            history.setdefault((earlier.advisory, earlier.package), []).append(earlier)
        standing = []
        for match in result.matches:
            finding = own.pop((match.advisory, match.subject.name, match.subject.version), None)
            if finding is None:
                finding = _new_finding(row, match, history.get((match.advisory, match.subject.name), []))
                session.add(finding)
            finding.aliases = f" {' '.join(match.aliases).upper()} "
            finding.summary, finding.severity = match.summary, match.severity
            finding.fixed_version, finding.withdrawn_at = match.fixed_version, None
            days = getattr(self._settings.deadline_days, match.severity)
            finding.due_at = finding.first_seen + timedelta(days=days)
            standing.append(finding)
        for finding in own.values():
            family = finding.ecosystem.partition(":")[0]
            if result.kernels if finding.is_of_host else family in result.scanned:
                finding.withdrawn_at = finding.withdrawn_at or now()
        return standing + [finding for finding in own.values() if not finding.withdrawn_at]


def _new_finding(row: GenerationRow, match: Match, history: list[FindingRow]) -> FindingRow:
    """A rebuild restarts neither a finding's deadline nor its acceptance."""
    finding = FindingRow(
        id=new_id("fnd_"),
        generation=row.id,
        advisory=match.advisory,
        ecosystem=match.subject.ecosystem,
        package=match.subject.name,
        version=match.subject.version,
        first_seen=min((earlier.first_seen for earlier in history), default=now()),
    )
    for earlier in history:
        if earlier.accepted_until and earlier.accepted_until > (finding.accepted_until or now()):
            finding.accepted_by, finding.accepted_reason = earlier.accepted_by, earlier.accepted_reason
            finding.accepted_until = earlier.accepted_until
    return finding


def _summary(finding: FindingRow) -> dict[str, str | None]:
    return {
        "id": finding.id,
        "advisory": finding.advisory[:64],
        "package": finding.package[:100],
        "severity": finding.severity,
        "first_seen": finding.first_seen.isoformat(),
        "due_at": finding.due_at.isoformat(),
        "accepted_until": finding.accepted_until.isoformat() if finding.accepted_until else None,
    }
