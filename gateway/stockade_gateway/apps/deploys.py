"""Queues deploys and rollbacks, and reads them and their logs."""

import asyncio
from collections.abc import AsyncGenerator, Sequence

from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.apps.tables import UNFINISHED, AppRow, DeployLogRow, DeployRow, Status
from stockade_gateway.apps.variables import lock_of, still_there
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.gateway import Gateway
from stockade_services.errors import Conflict, Exhausted, NotFound
from stockade_services.ids import new_id

MAX_QUEUED = 10
KEEP_FINISHED = 100
_POLL_SECONDS = 0.2


async def history(session: AsyncSession, app_id: str) -> Sequence[DeployRow]:
    """Newest first."""
    query = select(DeployRow).filter_by(app_id=app_id).order_by(DeployRow.created_at.desc())
    return (await session.scalars(query)).all()


class Deploys:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.queued = asyncio.Event()

    async def of(self, app: AppRow) -> Sequence[DeployRow]:
        async with self._gateway.read() as session:
            return await history(session, app.id)

    async def get(self, app: AppRow, deploy_id: str) -> DeployRow:
        async with self._gateway.read() as session:
            row = await session.get(DeployRow, deploy_id)
        if row is None or row.app_id != app.id:
            raise NotFound("The app has no such deploy.", code="deploy_not_found")
        return row

    async def deploy(self, principal: Principal, app: AppRow, git_ref: str | None) -> DeployRow:
        async with self._gateway.write(lock=lock_of(app.id)) as session:
            config = (await still_there(session, app.id)).config
            row = DeployRow(config=config, git_ref=git_ref or config["git_branch"])
            await self._queue(session, app, row)
        return await self._announce(principal, row)

    async def roll_back(self, principal: Principal, app: AppRow) -> DeployRow:
        """Serve the build that the live one replaced. Another rollback goes further back."""
        async with self._gateway.write(lock=lock_of(app.id)) as session:
            await still_there(session, app.id)
            deploys = await history(session, app.id)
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
            await self._queue(session, app, row)
        return await self._announce(principal, row)

    async def lines(self, deploy_id: str, offset: int = 0) -> Sequence[str]:
        query = select(DeployLogRow.line).where(
            DeployLogRow.deploy_id == deploy_id, DeployLogRow.number >= offset
        )
        async with self._gateway.read() as session:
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

    async def _queue(self, session: AsyncSession, app: AppRow, row: DeployRow) -> None:
        earlier = await history(session, app.id)
        if sum(each.status in UNFINISHED for each in earlier) >= MAX_QUEUED:
            raise Exhausted(f"An app can have {MAX_QUEUED} unfinished deploys. Wait for one.", retry_after=30)
        if old := [each.id for each in earlier[KEEP_FINISHED:] if each.ended_at and not each.snapshot_id]:
            await session.execute(delete(DeployLogRow).where(DeployLogRow.deploy_id.in_(old)))
            await session.execute(delete(DeployRow).where(DeployRow.id.in_(old)))
        row.id, row.app_id, row.status, row.created_at = new_id("dep"), app.id, Status.QUEUED, now()
        row.attempt = row.failures = 0
        session.add(row)

    async def _announce(self, principal: Principal, row: DeployRow) -> DeployRow:
        details = {"deploy_id": row.id, "rollback_to": row.rollback_to}
        await self._gateway.post(
            principal, "app.deploy_started", resource=("app", row.app_id), status="started", details=details
        )
        self.queued.set()
        return row
