"""Builds a template again from today's packages: when asked, on a cadence, and on a critical finding."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import select

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.templates.building.request import BuildRequest, Uploads
from stockade_gateway.templates.builds import Builds
from stockade_gateway.templates.jobs import Rebake
from stockade_gateway.templates.model import DEFAULT_TAG, UNFINISHED, State
from stockade_gateway.templates.registry import Registry, serving
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.storage import ImageStorage, generation_ref
from stockade_gateway.templates.tables import BuildRow, FindingRow, GenerationRow
from stockade_gateway.templates.tags import Offer
from stockade_services.errors import Conflict, NotFound

_RETRY_AFTER = timedelta(days=1)
_AUTOMATIC = (
    GenerationRow.state == State.APPROVED,
    GenerationRow.serving_since.is_not(None),
    GenerationRow.rebuild == "automatic",
)


@dataclass
class Rebakes:
    _store: Store
    _settings: Settings
    _orgs: Orgs
    _registry: Registry
    _storage: ImageStorage
    _builds: Builds

    async def start(self, principal: Principal, name: str, trigger: str = "request") -> BuildRow:
        generations = await self._registry.generations(principal, name)
        row = serving(generations) or generations[-1]
        builds, storage = self._builds, self._storage
        if row.rebuild == "never" or (row.org_id and row.removed_at):
            raise Conflict(
                f"{name!r} cannot be rebaked: an archive, a secret or a credential went into it, and those "
                "are not kept. Build it again.",
                code="not_rebakeable",
            )
        if not row.org_id:
            return await builds.start(
                principal, BuildRequest(name=name, no_cache_from_line=1), trigger=trigger
            )
        with builds.staging() as directory:
            ref = generation_ref(row.org_id, row.id)
            await storage.get(ref, "request", directory / "request")
            request = BuildRequest.model_validate_json((directory / "request").read_bytes())
            try:
                await storage.get(ref, "context", directory / "context")
                uploads = Uploads(context=directory / "context")
            except NotFound:
                uploads = Uploads()
            changes = {"no_cache_from_line": 1, "auto_rebake": row.rebuild == "automatic"}
            offer = Offer(max_cpu=row.max_cpu, max_memory_mb=row.max_memory_mb)
            return await builds.start(
                principal, request.model_copy(update=changes), uploads, trigger=trigger, offer=offer
            )

    async def queue_due(self) -> None:
        if due := [row for row in await self._registry.find(*_AUTOMATIC) if await self._trigger(row)]:
            async with self._store.change() as change:
                for row in due:
                    change.enqueue(Rebake(generation=row.id), org_id=row.org_id)

    async def run(self, job: Rebake) -> None:
        for row in await self._registry.find(GenerationRow.id == job.generation, *_AUTOMATIC):
            if trigger := await self._trigger(row):
                await self.start(await self._orgs.system(row.org_id), row.template, trigger)

    async def _trigger(self, row: GenerationRow) -> str:
        of_template = select(BuildRow).where(BuildRow.org_id == row.org_id, BuildRow.name == row.template)
        fixable = (FindingRow.severity == "critical", FindingRow.fixed_version.is_not(None))
        async with self._store.read() as session:
            last = await session.scalar(of_template.order_by(BuildRow.created_at.desc()).limit(1))
            critical = await session.scalars(
                select(FindingRow).where(FindingRow.generation == row.id, *fixable)
            )
            seen = [finding.first_seen for finding in critical if finding.is_open and not finding.is_of_host]
        if DEFAULT_TAG not in row.tags or (last and last.status in UNFINISHED):
            return ""
        tried = last.ended_at if last else None
        if self._settings.rebake_on_critical and seen and _may_try(tried, since=max(seen)):
            return "critical_finding"
        renewed = max(row.created_at, tried) if last and tried and last.status == "done" else row.created_at
        due = renewed + timedelta(days=self._settings.rebake_days)
        return "cadence" if due <= now() and _may_try(tried, since=due) else ""


def _may_try(tried: datetime | None, since: datetime) -> bool:
    """A rebake that failed, or that found no fix on the mirror, is repeated daily."""
    return tried is None or tried < since or tried < now() - _RETRY_AFTER
