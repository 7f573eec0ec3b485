"""Carrying deletions out, until each is complete and recorded.

Every step can be repeated, so a crash or two gateways on one job cost only time.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import select, update

from stockade_gateway.deletions import events
from stockade_gateway.deletions.artifacts import DATA_KEY, Artifact
from stockade_gateway.deletions.jobs import Deletions, Settings
from stockade_gateway.deletions.removers import Removers
from stockade_gateway.deletions.tables import DeletionRow
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.principal import Principal, Scope
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.tables import now
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.errors import StockadeError
from stockade_services.ids import new_event_id
from stockade_services.logs import get_logger

_AT_ONCE = 16
_LONGEST_RETRY_SECONDS = 15.0
log = get_logger()


class Worker:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._running: set[str] = set()

    async def step(self) -> None:
        """Start the jobs that are due, then wait for news."""
        news = self._gateway.use(Deletions).begun
        news.clear()
        due = (
            select(DeletionRow.id)
            .where(DeletionRow.due_at <= now(), DeletionRow.id.not_in(self._running))
            .order_by(DeletionRow.due_at)
            .limit(_AT_ONCE - len(self._running))
        )
        async with self._gateway.read() as session:
            for deletion_id in await session.scalars(due):
                self._running.add(deletion_id)
                self._gateway.tasks.spawn(self._run(deletion_id), name="deletion")
        with suppress(TimeoutError):
            await asyncio.wait_for(news.wait(), 0.5)

    async def _run(self, deletion_id: str) -> None:
        try:
            if not await self._gateway.locks.attempt(deletion_id):
                return
            async with self._gateway.read() as session:
                row = await session.get_one(DeletionRow, deletion_id)
            if row.attempts == 0:
                await self._gateway.outbox.post(events.requested(row))
            if row.completed_at is None:
                row = await self._attempt(row)
            if row.completed_at and row.due_at:
                await self._record(row)
            if len(self._running) == _AT_ONCE:
                self._gateway.use(Deletions).begun.set()
        finally:
            await self._gateway.locks.release(deletion_id)
            self._running.discard(deletion_id)

    async def _attempt(self, row: DeletionRow) -> DeletionRow:
        artifacts = [Artifact.model_validate(artifact) for artifact in row.artifacts]
        obstacle = await self._remove(_principal(row), artifacts)
        async with self._gateway.write() as session:
            row = await session.get_one(DeletionRow, row.id, with_for_update=True)
            if row.completed_at:
                return row
            row.artifacts = [artifact.model_dump(mode="json") for artifact in artifacts]
            row.attempts += 1
            row.waiting_for = obstacle
            if obstacle:
                wait = min(0.25 * 2 ** min(row.attempts, 10), _LONGEST_RETRY_SECONDS)
                row.due_at = now() + timedelta(seconds=wait)
                overdue = self._gateway.configured(Settings).overdue_seconds
                alert = not row.alerted and (now() - row.created_at).total_seconds() > overdue
                row.alerted |= alert
            else:
                row.completed_at, row.completed_event_id, alert = now(), new_event_id(), False
                owners = [artifact.id for artifact in artifacts if artifact.type == DATA_KEY]
                await self._gateway.use(Keyring).forget(session, row.org_id or "", owners)
        if alert:
            await self._gateway.outbox.post(events.overdue(row))
        return row

    async def _remove(self, principal: Principal, artifacts: list[Artifact]) -> str | None:
        """Remove what can be removed, and say what stands in the way of the rest."""
        removers = self._gateway.use(Removers).by_type
        obstacles: dict[str, str] = {}
        for stage in sorted({artifact.stage for artifact in artifacts}):
            for artifact in artifacts:
                if artifact.stage != stage or artifact.removed_at or artifact.type in obstacles:
                    continue
                try:
                    artifact.how = await removers[artifact.type](principal, artifact)
                    artifact.removed_at = now()
                except StockadeError as error:
                    obstacles[artifact.type] = error.message
                except Exception:
                    log.exception("an artifact could not be removed", type=artifact.type)
                    obstacles[artifact.type] = "An internal error, which the gateway's log describes."
            if obstacles:
                return " ".join(dict.fromkeys(obstacles.values()))
        return None

    async def _record(self, row: DeletionRow) -> None:
        await self._gateway.outbox.post(*events.completed(row))
        async with self._gateway.write() as session:
            await session.execute(update(DeletionRow).where(DeletionRow.id == row.id).values(due_at=None))


def _principal(row: DeletionRow) -> Principal:
    """Whoever asked for the deletion."""
    caller = Caller.FromString(row.caller)
    return Principal(
        org_id=caller.tenant.org_id,
        org_slug=caller.tenant.org_slug,
        actor_type=caller.actor.type,
        actor_id=caller.actor.id,
        subject=caller.actor.subject,
        scopes=frozenset(Scope),
        source_ip=caller.actor.source_ip,
        request_id=caller.request_id,
    )
