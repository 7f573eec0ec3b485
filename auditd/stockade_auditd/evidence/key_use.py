"""Records again who has access, since requests expire in a month and creations in a year."""

import asyncio
from collections.abc import Sequence

from sqlalchemy import func, select

from stockade_auditd import clock
from stockade_auditd.auditd import Auditd
from stockade_auditd.reading import Filter
from stockade_auditd.records import tenant_of
from stockade_auditd.tables import bodies
from stockade_evidence import grants
from stockade_evidence.access_review import CARRIED, ENDED, USED, as_made
from stockade_evidence.controls.history import OF_APPS
from stockade_evidence.controls.record import Record
from stockade_evidence.entry import PLATFORM_LOG, Json
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_services.events import new_event, system_caller

RECORD_SECONDS = 3600
CARRY_MS = 30 * 86_400_000
"""A creation is recorded again when it has this long left, or a tenth of a short retention period."""
_PAGE_ENTRIES = 20_000
_KINDS = {"key_": "api_key", "op_": "operator"}


class KeyUse:
    def __init__(self, auditd: Auditd) -> None:
        self._auditd = auditd

    async def record_after_an_hour(self) -> None:
        await asyncio.sleep(RECORD_SECONDS)
        async with self._auditd.leases.hold("key use") as mine:
            if mine:
                await self.record(PLATFORM_LOG)

    async def record(self, log: str) -> None:
        """For `PLATFORM_LOG`, in every log."""
        for name, size in (await self._auditd.trees.sizes()).items():
            if log in (PLATFORM_LOG, name) and (
                events := [
                    *await self._uses(name, size),
                    *await self._carried(name),
                    *await self._unchanged(name, "grant", (grants.CARRIED, grants.ADDED, grants.REMOVED)),
                    *await self._unchanged(name, "app", OF_APPS),
                ]
            ):
                await self._auditd.appender.record(*events)

    async def _uses(self, log: str, size: int) -> list[Event]:
        last = await self._auditd.reader.first(log, Filter(events=[USED]), 1, newest=True)
        requests = (bodies.c.log == log, bodies.c.event == "http.request")
        query = select(bodies.c.actor_id, func.max(bodies.c.occurred_ms)).where(*requests)
        used: dict[str, int] = {}
        async with self._auditd.engine.connect() as connection:
            read_to = last[0].parsed()["details"]["read_to"] if last else 0
            first = await connection.scalar(
                select(func.min(bodies.c.idx)).where(*requests, bodies.c.idx >= read_to)
            )
        for start in range(size if first is None else first, size, _PAGE_ENTRIES):
            page = query.where(bodies.c.idx.between(start, min(start + _PAGE_ENTRIES, size) - 1))
            async with self._auditd.engine.connect() as connection:
                for who, at in await connection.execute(page.group_by(bodies.c.actor_id)):
                    used[who] = max(at, used.get(who, at))
        return [
            _event(USED, log, (kind, who), {"last_used_at": clock.format_ms(at), "read_to": size})
            for who, at in used.items()
            for prefix, kind in _KINDS.items()
            if who.startswith(prefix)
        ]

    async def _expiring(self, log: str, names: Sequence[str]) -> list[tuple[int, str]]:
        """The index and the resource of each."""
        period_ms = self._auditd.settings.retention_days.security_audit * 86_400_000
        expiring = bodies.c.expires_ms + 0 < clock.now_ms() + int(min(CARRY_MS, period_ms / 10))
        query = select(bodies.c.idx, bodies.c.resource_id).where(
            bodies.c.log == log, bodies.c.event.in_(names), expiring
        )
        async with self._auditd.engine.connect() as connection:
            return [(index, resource) for index, resource in await connection.execute(query)]

    async def _unchanged(self, log: str, kind: str, names: Sequence[str]) -> list[Event]:
        """Of the events in `names`, the first carries a thing's details on, and the last ends it."""
        events = []
        for index, thing in await self._expiring(log, names[:-1]):
            last = await self._auditd.reader.first(
                log, Filter(resource_id=thing, events=names), 1, newest=True
            )
            if last and last[0].idx == index:
                events.append(_event(names[0], log, (kind, thing), last[0].parsed()["details"]))
        return events

    async def _carried(self, log: str) -> list[Event]:
        reader, now, events = self._auditd.reader, clock.now_ms(), []
        names = ("key.created", "operator.created", "workload.saved", CARRIED)
        for index, who in await self._expiring(log, names):
            last = await reader.first(log, Filter(resource_id=who, events=names), 1, newest=True)
            ended = await reader.first(log, Filter(resource_id=who, events=ENDED), 1)
            if last and last[0].idx == index and not ended:
                record = Record.of(last[0].parsed())
                made = as_made(record)
                if record.done and (made["expires_at"] or "9") > clock.format_ms(now):
                    facts = made | {"last_used_at": await self._last_use(log, who)}
                    events.append(_event(CARRIED, log, (record.event["resource"]["type"], who), facts))
        return events

    async def _last_use(self, log: str, who: str) -> str | None:
        where = Filter(resource_id=who, events=[USED, CARRIED])
        last = await self._auditd.reader.first(log, where, 1, newest=True)
        return str(at) if last and (at := last[0].parsed()["details"]["last_used_at"]) else None


def _event(name: str, log: str, resource: tuple[str, str], details: Json) -> Event:
    event = new_event(
        name, system_caller("auditd", tenant_of(log)), action="key.review", resource=resource, details=details
    )
    event.occurred_at.FromMilliseconds(clock.now_ms())
    return event
