"""Scans generations, at their build and on a schedule, and keeps their findings current."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import or_, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.gateway import Gateway
from stockade_gateway.templates.approvals import system
from stockade_gateway.templates.registry import Registry
from stockade_gateway.templates.scanner import Match, NotScanned, Scanner, Subject, subject_of
from stockade_gateway.templates.settings import SEVERITIES, Settings
from stockade_gateway.templates.tables import FindingRow, GenerationRow
from stockade_guest.images.packages import Inventory
from stockade_services.ids import new_id

_FINDINGS_PER_EVENT = 500
_BATCH = 200
# A generation that is gone is still scanned for a time, so that a new advisory shows past exposure.
_SCAN_REMOVED_FOR = timedelta(days=400)


def _family(subject: Subject) -> str:
    return subject.ecosystem.partition(":")[0]


class Scans:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._settings = gateway.configured(Settings)
        self._scanner = Scanner(self._settings, gateway.home.path / "advisories")

    async def inventory(self, generation: str) -> Inventory:
        async with self._gateway.read() as session:
            stored = await session.scalar(
                select(GenerationRow.inventory).where(GenerationRow.id == generation)
            )
        return Inventory.model_validate(stored)

    async def scan_due(self) -> None:
        """Scan what has not been for `scan_hours`, or since the database changed."""
        stale = now() - timedelta(hours=self._settings.scan_hours)
        changed = await asyncio.to_thread(self._scanner.database_arrived_at)
        if changed and stale < changed <= now():
            stale = changed
        rows = await self._gateway.use(Registry).find(
            or_(GenerationRow.scan_tried_at.is_(None), GenerationRow.scan_tried_at < stale),
            or_(GenerationRow.removed_at.is_(None), GenerationRow.removed_at > now() - _SCAN_REMOVED_FOR),
        )
        for start in range(0, len(rows), _BATCH):
            await self.scan(rows[start : start + _BATCH])

    async def scan(self, rows: Sequence[GenerationRow], asked_by: Principal | None = None) -> None:
        """One run of the scanner per ecosystem serves all the rows, which are updated in place."""
        began = now()  # A database that arrives during this scan makes another due.
        inventories = {row.id: await self.inventory(row.id) for row in rows}
        subjects = {
            generation: {subject_of(inventory, package) for package in inventory.packages}
            for generation, inventory in inventories.items()
        }
        everything = {subject for own in subjects.values() for subject in own if subject}
        matches: list[Match] = []
        failures: dict[str, str] = {}
        for family in sorted({_family(subject) for subject in everything}):
            try:
                matches += await self._scanner.scan(family, [s for s in everything if _family(s) == family])
            except NotScanned as failure:
                failures[family] = str(failure)
        for row in rows:
            families = {_family(subject) for subject in subjects[row.id] if subject}
            gaps = {failures[family] for family in families & failures.keys()}
            gaps.update(f"Some {kind} packages could not be listed." for kind in inventories[row.id].unread)
            if None in subjects[row.id]:
                gaps.add("The image's distribution is not one that advisories are matched for.")
            if not subjects[row.id]:
                gaps.add("The image holds no record of any package.")
            own = [match for match in matches if match.subject in subjects[row.id]]
            await self._store(row, own, families - failures.keys(), " ".join(sorted(gaps)), began, asked_by)

    async def _store(
        self,
        row: GenerationRow,
        matches: list[Match],
        scanned: set[str],
        gaps: str,
        moment: datetime,
        asked_by: Principal | None,
    ) -> None:
        principal = asked_by or await system(self._gateway, row.org_id)
        async with self._gateway.write(lock="findings") as session:
            findings = await self._reconcile(session, row, matches, scanned)
            status = (
                "not_scanned" if not scanned else "partial" if gaps else "findings" if findings else "clean"
            )
            stored = await session.get_one(GenerationRow, row.id)
            for target in (row, stored):
                target.scan_status, target.scan_note, target.scan_tried_at = status, gaps, moment
                target.scanned_at = moment if scanned else stored.scanned_at
        findings.sort(key=lambda finding: (finding.accepted_until or finding.due_at, finding.id))
        dated = self._scanner.database_date(scanned)
        await self._gateway.post(
            principal,
            "template.scanned",
            resource=("generation", row.id),
            status="completed" if scanned else "failed",
            reason="" if scanned else "not_scanned",
            details={
                "template": row.template,
                "generation": row.id,
                "result": status,
                "note": gaps,
                "ecosystems": sorted(scanned),
                "database_at": dated and dated.isoformat(),
                "counts": dict.fromkeys(SEVERITIES, 0) | Counter(finding.severity for finding in findings),
                "findings": [_summary(finding) for finding in findings[:_FINDINGS_PER_EVENT]],
            },
        )

    async def _reconcile(
        self, session: AsyncSession, row: GenerationRow, matches: list[Match], scanned: set[str]
    ) -> list[FindingRow]:
        """Return the findings that stand. Those of an ecosystem that was not scanned stay as they were."""
        of_template = (GenerationRow.org_id == row.org_id, GenerationRow.template == row.template)
        known = (await session.scalars(select(FindingRow).join(GenerationRow).where(*of_template))).all()
        own = {(f.advisory, f.package, f.version): f for f in known if f.generation == row.id}
        history: dict[tuple[str, str], list[FindingRow]] = {}
        for earlier in known:
            history.setdefault((earlier.advisory, earlier.package), []).append(earlier)
        standing = []
        for match in matches:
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
            if finding.ecosystem.partition(":")[0] in scanned:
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
