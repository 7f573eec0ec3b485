"""Keeps apps as their rows say: runs the jobs that nobody holds, and clears away what no deploy needs."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import ColumnElement, select, update

from stockade_gateway.apps.deploys import Deploys, history
from stockade_gateway.apps.door import Traffic
from stockade_gateway.apps.job import SERVING_TTL_SECONDS, Job
from stockade_gateway.apps.lease import LEASE
from stockade_gateway.apps.removal import AppRemoval
from stockade_gateway.apps.settings import Settings
from stockade_gateway.apps.tables import UNFINISHED, AppRow, DeployRow, Status
from stockade_gateway.apps.variables import lock_of
from stockade_gateway.core.tables import now
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes import model as sandboxes
from stockade_gateway.sandboxes.lifecycle import LifecycleChange, Sandboxes
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotRow
from stockade_services.errors import NotFound, StockadeError
from stockade_services.logs import get_logger

_LONGEST_DRAINS = 20
log = get_logger()


def _has_work(deploy: DeployRow) -> bool:
    return deploy.status in UNFINISHED or (deploy.status == Status.LIVE and not deploy.sandbox_id)


class Supervisor:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._settings = gateway.configured(Settings)
        self._jobs: dict[str, asyncio.Task[None]] = {}
        self._queued = gateway.use(Deploys).queued
        # On SQLite there is no other gateway, so what is held at start was held by one that died.
        self._is_alone_and_new = gateway.engine.dialect.name == "sqlite"

    async def start_jobs(self) -> None:
        if self._is_alone_and_new:
            async with self._gateway.write() as session:
                await session.execute(update(DeployRow).values(held_until=None))
            self._is_alone_and_new = False
        self._queued.clear()
        await self._notice_deaths()
        waiting = DeployRow.status.in_(UNFINISHED) | (
            DeployRow.status == Status.LIVE
        ) & DeployRow.sandbox_id.is_(None)
        for deploy in await self._deploys(waiting):
            is_free = deploy.id not in self._jobs and (deploy.held_until or now()) <= now()
            if is_free and (
                deploy.status == Status.LIVE or len(self._jobs) < self._settings.concurrent_deploys
            ):
                await self._claim(deploy)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._queued.wait(), self._settings.supervise_seconds)

    async def tidy(self) -> None:
        # Sandboxes are read before deploys, so that each is judged by a row at least as new as itself.
        ours = (SandboxRow.status.in_(sandboxes.ALIVE), SandboxRow.purpose.in_(("app", "build")))
        async with self._gateway.read() as session:
            alive = [
                s for s in await session.scalars(select(SandboxRow).where(*ours)) if "deploy_id" in s.labels
            ]
        deploys = {
            d.id: d for d in await self._deploys(DeployRow.id.in_({s.labels["deploy_id"] for s in alive}))
        }
        for sandbox in alive:
            await _attempt(self._tend(sandbox, deploys.get(sandbox.labels["deploy_id"])))
        await _attempt(self._drop_old_builds())
        await _attempt(self._gateway.use(AppRemoval).finish_interrupted())

    async def _deploys(self, which: ColumnElement[bool]) -> Sequence[DeployRow]:
        async with self._gateway.read() as session:
            return (
                await session.scalars(select(DeployRow).where(which).order_by(DeployRow.created_at))
            ).all()

    async def _notice_deaths(self) -> None:
        """Only an end that its host has reported counts. A lost sandbox may still be running."""
        ended = select(SandboxRow.id).where(
            SandboxRow.id == DeployRow.sandbox_id, SandboxRow.status.in_(sandboxes.ENDED)
        )
        for deploy in await self._deploys((DeployRow.status == Status.LIVE) & ended.exists()):
            async with self._gateway.write(lock=lock_of(deploy.app_id)) as session:
                dead = update(DeployRow).filter_by(id=deploy.id, sandbox_id=deploy.sandbox_id)
                await session.execute(dead.values(sandbox_id=None, held_until=None))

    async def _claim(self, deploy: DeployRow) -> None:
        """An app's deploys run one at a time, in order. A restart waits for none of them."""
        async with self._gateway.write(lock=lock_of(deploy.app_id)) as session:
            app, deploys = await session.get(AppRow, deploy.app_id), await history(session, deploy.app_id)
            first = [each for each in deploys if each.status in UNFINISHED][-1:]
            row = next(
                (d for d in deploys if d.id == deploy.id and (d in first or d.status == Status.LIVE)), None
            )
            if (
                not app
                or app.deleted_by
                or not row
                or not _has_work(row)
                or (row.held_until or now()) > now()
            ):
                return
            row.attempt, row.held_until = row.attempt + 1, now() + LEASE
        org = await self._gateway.use(Orgs).get(app.org_id, terminated=True)
        self._jobs[row.id] = self._gateway.tasks.spawn(Job(self._gateway, org, app, row).run(), name="deploy")

        def ended(_: object) -> None:
            del self._jobs[deploy.id]
            self._queued.set()

        self._jobs[row.id].add_done_callback(ended)

    async def _tend(self, sandbox: SandboxRow, deploy: DeployRow | None) -> None:
        if deploy and _has_work(deploy) and sandbox.labels.get("attempt") == str(deploy.attempt):
            return None
        if deploy and deploy.sandbox_id == sandbox.id:
            if deploy.status == Status.LIVE:
                return await self._renew(sandbox)
            drains = _LONGEST_DRAINS if self._gateway.use(Traffic).in_flight[sandbox.id] else 1
            if deploy.ended_at and now() < deploy.ended_at + timedelta(
                seconds=drains * self._settings.drain_seconds
            ):
                return None
        async with self._gateway.read() as session:
            build = (
                await session.get(SnapshotRow, deploy.snapshot_id) if deploy and deploy.snapshot_id else None
            )
        await self._gateway.use(Sandboxes).delete(
            await self._gateway.use(Orgs).system(sandbox.org_id),
            sandbox.id,
            keep_snapshots=bool(build and build.sandbox_id == sandbox.id),
        )
        return None

    async def _renew(self, sandbox: SandboxRow) -> None:
        """An app's sandbox has a deadline like any other, which moves on while a gateway looks after it."""
        if not (sandbox.status == sandboxes.Status.RUNNING and sandbox.expires_at and sandbox.ttl_seconds):
            return
        if (sandbox.expires_at - now()).total_seconds() < sandbox.ttl_seconds / 2:
            orgs = self._gateway.use(Orgs)
            seconds = min(SERVING_TTL_SECONDS, (await orgs.get(sandbox.org_id)).max_ttl_seconds)
            change = LifecycleChange.parse(ttl_seconds=seconds)
            await self._gateway.use(Sandboxes).change(await orgs.system(sandbox.org_id), sandbox.id, change)

    async def _drop_old_builds(self) -> None:
        """Each app keeps the builds of its last few deploys. A rollback past those builds again."""
        by_app: dict[str, list[DeployRow]] = {}
        for deploy in await self._deploys(DeployRow.snapshot_id.is_not(None)):
            by_app.setdefault(deploy.app_id, []).append(deploy)
        for app_id, deploys in by_app.items():
            served = [deploy for deploy in deploys if deploy.live_at][-self._settings.keep_builds :]
            needed = {deploy.snapshot_id for deploy in deploys if deploy in served or not deploy.ended_at}
            for snapshot_id in {deploy.snapshot_id for deploy in deploys} - needed:
                await self._drop_build(app_id, snapshot_id or "")

    async def _drop_build(self, app_id: str, snapshot_id: str) -> None:
        async with self._gateway.read() as session:
            org_id = await session.scalar(select(AppRow.org_id).filter_by(id=app_id))
        with suppress(NotFound):
            principal = await self._gateway.use(Orgs).system(org_id or "")
            await self._gateway.use(Snapshots).delete(principal, snapshot_id)
        async with self._gateway.write(lock=lock_of(app_id)) as session:
            await session.execute(
                update(DeployRow).filter_by(snapshot_id=snapshot_id).values(snapshot_id=None)
            )


async def _attempt(step: Awaitable[None]) -> None:
    try:
        await step
    except StockadeError as error:
        log.warning("an app's upkeep will be tried again", code=error.code)
