"""Redoes the deletions and revocations that the log records and a restored database has not seen.

It ends before the gateway listens, so a revoked key never works and a deleted snapshot is never listed.
"""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import delete, select

from stockade_gateway.audit.log import AuditLog
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import EventCounterRow
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.tables import OrgRow
from stockade_gateway.restores.marker import Restored
from stockade_protos.audit.v1.log_pb2 import ListEventsRequest
from stockade_services.errors import Unavailable
from stockade_services.logs import get_logger

Event = dict[str, Any]
Handler = Callable[[Principal, Event], Awaitable[bool]]
"""Given the gateway as an actor in the event's org. It says whether it changed anything.

It may see an event that the database already reflects, and no host is connected yet.
"""

REASON = "restore_replay"
CLOCK_MARGIN = timedelta(hours=1)
SETTINGS_EVENTS = (
    "egress_ceiling.changed",
    "egress_default.changed",
    "egress_policy.deleted",
    "egress_policy.saved",
    "org.changed",
    "org_key.changed",
    "org_key.rotated",
    "root_key.rotated",
    "secret.saved",
    "template.policy_changed",
    "template.retired",
)
"""Changes that a restore undoes and cannot redo. Whoever made one is alerted."""

log = get_logger()


class Replay:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._handlers: dict[str, Handler] = {}
        self.last_steps: list[Callable[[], Awaitable[object]]] = []

    def on(self, event: str, handler: Handler) -> None:
        self._handlers[event] = handler

    async def renumber_if_restored(self) -> None:
        """The log has events under numbers that the restored counters would give out again."""
        if Restored.path(self._gateway.home).exists():
            async with self._gateway.store.change() as change:
                await change.execute(delete(EventCounterRow))

    async def run_if_restored(self) -> None:
        path = Restored.path(self._gateway.home)
        if not path.exists():
            return
        restored = Restored.model_validate_json(path.read_text())
        while not await self._auditd_has_everything():
            await asyncio.sleep(1)
        async with self._gateway.read() as session:
            orgs = [Principal.system(org.id, org.slug) for org in await session.scalars(select(OrgRow))]
        for replayer in self._gateway.replayers:
            await replayer.begin()
            self._handlers |= replayer.handlers()
            self.last_steps.append(replayer.finish)
        replayed: Counter[str] = Counter()
        for system in (*orgs, Principal.system()):
            replayed += await self._replay(system, restored.taken_at)
        for step in self.last_steps:
            await step()
        await self._gateway.record(
            Principal.system(),
            "backup.restored",
            action="backup.restore",
            resource=("backup", restored.backup_id or "external"),
            details={"taken_at": restored.taken_at and restored.taken_at.isoformat(), "replayed": replayed},
        )
        path.unlink()

    async def _auditd_has_everything(self) -> bool:
        try:
            await self._gateway.outbox.flush()
        except Unavailable:
            log.warning("the restored database is not served until auditd answers")
            return False
        return True

    async def _replay(self, system: Principal, taken_at: datetime | None) -> Counter[str]:
        replayed, undone = Counter[str](), Counter[str]()
        async for event in self._events(system, [*self._handlers, *SETTINGS_EVENTS], taken_at):
            name = event["event"]
            if name in self._handlers:
                replayed[name] += await self._handlers[name](system, event) is True
            elif taken_at and datetime.fromisoformat(event["occurred_at"]) > taken_at:
                undone[name] += 1
        if undone:
            await self._gateway.post(
                system,
                "alert.raised",
                action="backup.restore",
                resource=("org", system.org_id) if system.org_id else ("service", "gateway"),
                status="failed",
                reason="settings_rolled_back",
                details={"to": taken_at and taken_at.isoformat(), "undone": undone},
            )
        return replayed

    async def _events(
        self, system: Principal, names: Iterable[str], since: datetime | None
    ) -> AsyncIterator[Event]:
        request = ListEventsRequest(caller=system.caller)
        request.filter.events.extend(names)
        if since:
            request.filter.from_time.FromDatetime(since - CLOCK_MARGIN)
        async for reply in self._gateway.use(AuditLog).entries.ListEvents(request):
            for event in map(json.loads, reply.lines.splitlines()):
                if event["outcome"]["status"] != "denied":
                    yield event
