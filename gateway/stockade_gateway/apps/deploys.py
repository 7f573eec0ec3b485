"""Queues deploys and rollbacks, and reads them and their logs."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass

from sqlalchemy import delete, select

from stockade_gateway.apps.catalog import AppCatalog, history
from stockade_gateway.apps.config import AppConfig
from stockade_gateway.apps.events import DeployStarted
from stockade_gateway.apps.jobs import RunDeploys
from stockade_gateway.apps.tables import UNFINISHED, AppRow, DeployLogRow, DeployRow, Status
from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.egress.sandboxes import SandboxEgress
from stockade_services.errors import Conflict, Exhausted, NotFound
from stockade_services.ids import new_id

MAX_QUEUED = 10
KEEP_FINISHED = 100
_POLL_SECONDS = 0.2


@dataclass
class Deploys:
    _store: Store
    _catalog: AppCatalog
    _egress: SandboxEgress

    async def get(self, app: AppRow, deploy_id: str) -> DeployRow:
        async with self._store.read() as session:
            row = await session.get(DeployRow, deploy_id)
        if row is None or row.app_id != app.id:
            raise NotFound("The app has no such deploy.", code="deploy_not_found")
        return row

    async def deploy(self, principal: Principal, app: AppRow, git_ref: str | None) -> DeployRow:
        await self._require_secrets(principal, app)
        async with self._catalog.editing(principal, app.id) as (change, app):
            return await _queue(
                change, app, DeployRow(config=app.config, git_ref=git_ref or app.config["git_branch"])
            )

    async def roll_back(self, principal: Principal, app: AppRow) -> DeployRow:
        """Serve the build that the live one replaced. Another rollback goes further back."""
        await self._require_secrets(principal, app)
        async with self._catalog.editing(principal, app.id) as (change, app):
            deploys = await history(change, app.id)
            if any(each.status in UNFINISHED for each in deploys):
                raise Conflict(
                    "A deploy of this app has yet to end. Roll back after it.", code="app_deploying"
                )
            used = {each.rollback_to for each in deploys if each.live_at}
            target = next((d for d in deploys if d.status == Status.SUPERSEDED and d.id not in used), None)
            if target is None:
                raise Conflict("This app has no earlier deploy to roll back to.", code="nothing_to_roll_back")
            same = ("config", "git_ref", "git_commit", "framework", "start_command", "snapshot_id")
            row = DeployRow(rollback_to=target.id, **{name: getattr(target, name) for name in same})
            return await _queue(change, app, row)

    async def lines(self, deploy_id: str, offset: int = 0) -> Sequence[str]:
        query = select(DeployLogRow.line).where(
            DeployLogRow.deploy_id == deploy_id, DeployLogRow.number >= offset
        )
        async with self._store.read() as session:
            return (await session.scalars(query.order_by(DeployLogRow.number))).all()

    async def follow(self, app: AppRow, deploy_id: str) -> AsyncGenerator[str, None]:
        """The whole log, as it is written, until the deploy is live or has failed."""
        offset = 0
        while True:
            deploy = await self.get(app, deploy_id)
            for line in await self.lines(deploy_id, offset):
                offset += 1
                yield line
            if deploy.status not in UNFINISHED:
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _require_secrets(self, principal: Principal, app: AppRow) -> None:
        config = AppConfig.model_validate(app.config)
        for choice in filter(None, (config.egress, config.build_egress)):
            await self._egress.require_secrets(principal, choice)


async def _queue(change: Change, app: AppRow, row: DeployRow) -> DeployRow:
    earlier = await history(change, app.id)
    if sum(each.status in UNFINISHED for each in earlier) >= MAX_QUEUED:
        raise Exhausted(f"An app can have {MAX_QUEUED} unfinished deploys. Wait for one.", retry_after=30)
    if old := [each.id for each in earlier[KEEP_FINISHED:] if each.ended_at and not each.snapshot_id]:
        await erase_deploys(change, old)
    row.id, row.app_id, row.status, row.created_at, row.attempt = (
        new_id("dep"),
        app.id,
        Status.QUEUED,
        now(),
        0,
    )
    row.grantee = change.actor.grantee
    change.add(row)
    change.record(DeployStarted(app.id, deploy_id=row.id, rollback_to=row.rollback_to), status="started")
    change.enqueue(RunDeploys(app_id=app.id))
    return row


async def erase_deploys(change: Change, ids: Sequence[str]) -> None:
    await change.execute(delete(DeployLogRow).where(DeployLogRow.deploy_id.in_(ids)))
    await change.execute(delete(DeployRow).where(DeployRow.id.in_(ids)))
