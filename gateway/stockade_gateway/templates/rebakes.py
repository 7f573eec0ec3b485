"""Builds a template again from today's packages: when asked, on a cadence, and on a critical finding."""

from datetime import datetime, timedelta

from sqlalchemy import select

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.gateway import Gateway
from stockade_gateway.templates.approvals import system
from stockade_gateway.templates.building.request import BuildRequest, Uploads
from stockade_gateway.templates.builds import UNFINISHED, Builds
from stockade_gateway.templates.findings import is_open
from stockade_gateway.templates.model import State
from stockade_gateway.templates.registry import Registry, serving
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.storage import ImageStorage, generation_ref
from stockade_gateway.templates.tables import BuildRow, FindingRow, GenerationRow
from stockade_services.errors import Conflict, NotFound, StockadeError
from stockade_services.logs import get_logger

_RETRY_AFTER = timedelta(days=1)
log = get_logger()


class Rebakes:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._settings = gateway.configured(Settings)

    async def start(self, principal: Principal, name: str, trigger: str = "request") -> BuildRow:
        generations = await self._gateway.use(Registry).generations(principal, name)
        row = serving(generations) or generations[-1]
        builds, storage = self._gateway.use(Builds), self._gateway.use(ImageStorage)
        if row.rebuild == "never" or (row.org_id and row.removed_at):
            raise Conflict(
                f"{name!r} cannot be rebaked: an archive, a secret or a credential went into it, and those "
                "are not kept. Build it again.",
                code="not_rebakeable",
            )
        if not row.org_id:
            return await builds.start(principal, BuildRequest(name=name), trigger=trigger)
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
            return await builds.start(principal, request.model_copy(update=changes), uploads, trigger=trigger)

    async def start_due(self) -> None:
        rolled_out = (GenerationRow.state == State.APPROVED, GenerationRow.serving_since.is_not(None))
        for row in await self._gateway.use(Registry).find(*rolled_out, GenerationRow.rebuild == "automatic"):
            if trigger := await self._trigger(row):
                try:
                    await self.start(await system(self._gateway, row.org_id), row.template, trigger)
                except StockadeError as error:
                    log.warning("a rebake could not start", generation=row.id, code=error.code)

    async def _trigger(self, row: GenerationRow) -> str:
        of_template = select(BuildRow).where(BuildRow.org_id == row.org_id, BuildRow.name == row.template)
        fixable = (FindingRow.severity == "critical", FindingRow.fixed_version.is_not(None))
        async with self._gateway.read() as session:
            last = await session.scalar(of_template.order_by(BuildRow.created_at.desc()).limit(1))
            critical = await session.scalars(
                select(FindingRow).where(FindingRow.generation == row.id, *fixable)
            )
            seen = [finding.first_seen for finding in critical if is_open(finding)]
        if last and last.status in UNFINISHED:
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
