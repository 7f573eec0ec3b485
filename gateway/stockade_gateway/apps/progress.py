"""Writes a deploy's row and its log as the deploy goes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from sqlalchemy import func, insert, select

from stockade_gateway.apps.catalog import AppCatalog
from stockade_gateway.apps.config import AppConfig
from stockade_gateway.apps.tables import AppRow, DeployLogRow, DeployRow, Status
from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.identity.model import OrgInfo
from stockade_gateway.templates.building.log import MAX_OUTPUT_LINES, Lines
from stockade_services.errors import NotFound
from stockade_services.tasks import to_completion

_FLUSH_SECONDS = 0.2
_MAX_STORED_LINES = 2 * MAX_OUTPUT_LINES


class Progress:
    def __init__(self, catalog: AppCatalog, org: OrgInfo, app: AppRow, deploy: DeployRow) -> None:
        self._catalog = catalog
        self._writing = asyncio.Lock()
        self.org, self.app, self.deploy = org, app, deploy
        self.principal = replace(Principal.system(org.id, org.slug), acting_for=deploy.grantee or "")
        self.config = AppConfig.model_validate(deploy.config)
        self.is_restart = deploy.status == Status.LIVE
        self.log = Lines(())

    @property
    def labels(self) -> dict[str, str]:
        return {"deploy_id": self.deploy.id, "attempt": str(self.deploy.attempt)}

    @asynccontextmanager
    async def editing(self) -> AsyncIterator[tuple[Change, DeployRow]]:
        """Also stores the log so far, so that whoever sees a status has all the lines before it."""
        async with self._writing:
            async with self._catalog.editing(self.principal, self.app.id) as (change, _):
                row = await change.get_one(DeployRow, self.deploy.id)
                if row.ended_at:
                    raise NotFound("Another deploy has replaced this one.", code="deploy_not_found")
                yield change, row
                lines = self.log.pending[:]
                await _append(change, row.id, lines)
            del self.log.pending[: len(lines)]
            self.deploy = row

    async def note(self, **values: object) -> None:
        async with self.editing() as (_, row):
            for name, value in values.items():
                setattr(row, name, value)

    async def store_log(self) -> None:
        """It never ends, so as not to cut the work short: a sandbox would then start unseen."""
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            if self.log.pending:
                with suppress(NotFound):
                    await to_completion(self.note())


async def _append(change: Change, deploy_id: str, lines: list[str]) -> None:
    if lines:
        stored = await change.scalar(select(func.count()).where(DeployLogRow.deploy_id == deploy_id)) or 0
        numbered = zip(range(stored, _MAX_STORED_LINES), lines, strict=False)
        if rows := [{"deploy_id": deploy_id, "number": number, "line": line} for number, line in numbered]:
            await change.execute(insert(DeployLogRow), rows)
