"""Reads the POA&M's records and adds to them, without holding the lock that creates wait for."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from sqlalchemy import select

from stockade_auditd import clock
from stockade_auditd.auditd import Auditd
from stockade_auditd.reading import Filter
from stockade_auditd.records import PERMANENT, log_of
from stockade_auditd.tables import among, bodies
from stockade_evidence.entry import Json
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.errors import Conflict
from stockade_services.events import new_event

T = TypeVar("T")
_ATTEMPTS = 5


@dataclass
class Ledger:
    _auditd: Auditd
    _caller: Caller
    events: list[Event] = field(default_factory=list)

    async def last(self, resource: str, *names: str) -> Json | None:
        where = Filter(resource_id=resource, events=names)
        found = await self._auditd.reader.first(log_of(self._caller.tenant), where, 1, newest=True)
        return found[0].parsed() if found else None

    def add(self, name: str, action: str, resource: tuple[str, str], details: Json) -> None:
        """For good: if a withdrawal could expire, the approval before it would stand again."""
        event = new_event(name, self._caller, action=action, resource=resource, details=details)
        event.occurred_at.FromMilliseconds(clock.now_ms())
        event.retention_class = PERMANENT
        self.events.append(event)


async def change(auditd: Auditd, caller: Caller, decide: Callable[[Ledger], Awaitable[T]]) -> T:
    """`decide` runs again if another writer has meanwhile recorded something about the same things."""
    log = log_of(caller.tenant)
    for _ in range(_ATTEMPTS):
        size, ledger = (await auditd.trees.head(log)).size, Ledger(auditd, caller)
        result = await decide(ledger)
        if not ledger.events:
            return result
        async with auditd.appender.locked(log) as transaction:
            same = among(transaction.connection, bodies.c.resource_id, [e.resource.id for e in ledger.events])
            since = select(bodies.c.idx).where(bodies.c.log == log, bodies.c.idx >= size, same).limit(1)
            if await transaction.connection.scalar(since) is None:
                await transaction.record(*ledger.events)
                return result
    raise Conflict("Someone else is changing the same items. Try again.")
