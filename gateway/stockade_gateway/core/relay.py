"""Carries committed events to auditd, in each org's order and at least once.

Every gateway of a fleet runs one. Each sends the oldest first, and auditd passes over what it has, so two
that meet cost only a repeat.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager
from itertools import groupby
from operator import attrgetter
from typing import Any

from sqlalchemy import Row, bindparam, delete, select

from stockade_gateway.core.change import Change
from stockade_gateway.core.events import Event
from stockade_gateway.core.peers import Peers
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import PendingEventRow
from stockade_protos.audit.v1.ingest_pb2 import AppendRequest, SequencedEvent
from stockade_protos.audit.v1.ingest_pb2_grpc import IngestServiceStub
from stockade_services import disk, telemetry
from stockade_services.errors import StockadeError, TimedOut, Unavailable
from stockade_services.logs import get_logger
from stockade_services.outbox import (
    APPEND_DEADLINE,
    BATCH_BYTES,
    BATCH_EVENTS,
    RETRY_SECONDS,
)
from stockade_services.tasks import wait

LINGER_SECONDS = 1.0
"""Events that nobody waits for leave this much later, together."""
OTHERS_SECONDS = 2.0
"""How often it looks for events that a gateway which has gone left behind."""
log = get_logger()

_EVENTS = PendingEventRow.__table__
_OLDEST = select(_EVENTS).order_by(_EVENTS.c.position).limit(BATCH_EVENTS)
_SENT = select(_EVENTS.c.position).where(_EVENTS.c.position.in_(bindparam("sent")))
_FORGET = delete(_EVENTS).where(_EVENTS.c.position.in_(_SENT.with_for_update(skip_locked=True)))


def _unavailable() -> Unavailable:
    message = "The audit log cannot be written, and nothing runs unrecorded. Try again shortly."
    return Unavailable(message, code="audit_unavailable", retry_after=1)


class Relay:
    def __init__(self, store: Store, peers: Peers) -> None:
        self._store = store
        self._append = IngestServiceStub(peers.channel("auditd")).Append
        self._waiting: list[asyncio.Future[None]] = []
        self._awaited = asyncio.Event()
        self._failing_since: float | None = None
        telemetry.gauge(
            "stockade.outbox.blocked_seconds",
            "How long auditd has not taken the events of this daemon",
            lambda: time.monotonic() - self._failing_since if self._failing_since else 0,
        )

    async def flush(self) -> None:
        """Return once auditd has every event that has been committed, or raise `Unavailable`."""
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append(done)
        self._awaited.set()
        self._store.events_committed.set()
        await done

    @asynccontextmanager
    async def logged_first(
        self, actor: Principal, event: Event, *others: Principal, lock: str = ""
    ) -> AsyncIterator[Change]:
        """A change that may be acted on only once auditd has its event, also in the logs of `others`.

        If this raises `Unavailable`, the attempt is on record as failed, and must not go ahead.
        """
        # Asked first, so that an outage leaves no record of something that was never allowed.
        probe = self._append(AppendRequest(producer="gateway/probe"), timeout=APPEND_DEADLINE)
        await self._or_fail(probe, event, actor, *others)
        async with self._store.change(actor, lock=lock) as change:
            yield change
            for by in (actor, *others):
                change.record(event, by=by)
        await self._or_fail(self.flush(), event, actor, *others)

    async def record_first(self, actor: Principal, event: Event) -> None:
        """As `logged_first`, where no row changes."""
        async with self.logged_first(actor, event):
            pass

    async def _or_fail(self, delivery: Awaitable[object], event: Event, *logs: Principal) -> None:
        try:
            await delivery
        except StockadeError:
            async with self._store.change() as change:
                for by in logs:
                    change.record(event, by=by, status="failed", reason="audit_unavailable")
            raise _unavailable() from None

    async def run(self) -> None:
        news = self._store.events_committed
        while True:
            news.clear()
            self._awaited.clear()
            asked, self._waiting = self._waiting, []
            try:
                await self._send_all(asked)
                self._failing_since = None
            except Exception as error:
                if not self._failing_since:
                    log.warning("auditd is not taking events; they wait in the database", exc_info=True)
                    self._failing_since = time.monotonic()
                # auditd may have come back since this attempt began, so later callers get one of their own.
                failure = disk.full() if disk.is_full_error(error) else _unavailable()
                _settle(asked + self._waiting if isinstance(error, TimedOut) else asked, failure)
            patience = RETRY_SECONDS if self._failing_since else self._store.shared and OTHERS_SECONDS
            await wait(news, patience or None)
            await wait(self._awaited, LINGER_SECONDS)

    async def _send_all(self, asked: list[asyncio.Future[None]]) -> None:
        more = True
        while more:
            rows, more = await self._oldest()
            for producer, batch in groupby(rows, attrgetter("producer")):
                entries = [SequencedEvent.FromString(row.entry) for row in batch]
                await self._append(AppendRequest(producer=producer, events=entries), timeout=APPEND_DEADLINE)
            if not more:
                _settle(asked, None)
            if rows:
                async with self._store.change() as change:
                    await change.run(_FORGET, {"sent": [row.position for row in rows]})

    async def _oldest(self) -> tuple[Sequence[Row[Any]], bool]:
        """The next batch, and whether more may follow."""
        rows = await self._store.look_up(lambda session: session.connection().execute(_OLDEST).all())
        size = 0
        for count, row in enumerate(rows, 1):
            if (size := size + len(row.entry)) > BATCH_BYTES:
                return rows[:count], True
        return rows, len(rows) == BATCH_EVENTS


def _settle(waiting: list[asyncio.Future[None]], failure: Exception | None) -> None:
    for done in waiting:
        if not done.done():
            done.set_exception(failure) if failure else done.set_result(None)
