"""How a service's events reach auditd: durably, in order, at least once."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from typing import Self, TypeVar

from stockade_protos.audit.v1.ingest_pb2 import AppendRequest, Event
from stockade_protos.audit.v1.ingest_pb2_grpc import IngestServiceStub
from stockade_services import disk, rpc, telemetry
from stockade_services.config import ServiceSettings
from stockade_services.errors import DiskFull, TimedOut, Unavailable
from stockade_services.logs import get_logger
from stockade_services.spool import Spool
from stockade_services.tasks import Tasks, wait

T = TypeVar("T")

BATCH_EVENTS = 1000
BATCH_BYTES = 2 << 20
APPEND_DEADLINE = 15.0
RETRY_SECONDS = 0.5
LINGER_SECONDS = 0.02
"""Events that nobody waits for leave this much later, together, and after the reply that they belong to."""
ROUTINE_LINGER_SECONDS = 0.25
REMEMBER_IDS_SECONDS = 3600.0
log = get_logger()


class Outbox:
    """Numbers a service's events, keeps them on disk, and sends them on. Get one from `open`."""

    def __init__(
        self, service: str, spool: Spool, thread: ThreadPoolExecutor, send: Callable[..., Awaitable[object]]
    ) -> None:
        self.producer = f"{service}/{spool.identity}"
        self._spool = spool
        self._thread = thread
        self._send = send
        self._incoming: list[tuple[Sequence[Event], asyncio.Future[int]]] = []
        self._waiting: dict[asyncio.Future[None], int] = {}
        self._to_store = asyncio.Event()
        self._to_send = asyncio.Event()
        self._lingering: asyncio.TimerHandle | None = None
        self._linger = ROUTINE_LINGER_SECONDS
        self._send_at = 0.0
        self._stored = spool.last_position()
        self._failing_since: float | None = None

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: ServiceSettings) -> AsyncIterator[Self]:
        path = settings.home.state(settings.service) / "outbox.db"
        with closing(Spool(path)) as spool, ThreadPoolExecutor(1, "outbox") as thread:
            async with rpc.connect(settings.peer("auditd"), "auditd") as channel, Tasks() as tasks:
                outbox = cls(settings.service, spool, thread, IngestServiceStub(channel).Append)
                tasks.keep(outbox._store_forever, name="outbox-store")
                tasks.keep(outbox._send_forever, name="outbox-send")
                tasks.keep(outbox._forget_forever, name="outbox-forget")
                telemetry.gauge(
                    "stockade.outbox.blocked_seconds",
                    "How long auditd has not taken the events of this daemon",
                    outbox._blocked_seconds,
                )
                try:
                    yield outbox
                finally:
                    with suppress(Unavailable, DiskFull, TimeoutError):
                        await asyncio.wait_for(outbox.flush(), 2)

    async def post(self, *events: Event, routine: bool = False) -> None:
        """Return once the events are safe on this host. Posting an event id again does nothing.

        `routine` events come in runs, such as those of commands, and wait a little longer to share a call.
        """
        await self._store(events, ROUTINE_LINGER_SECONDS if routine else LINGER_SECONDS)

    async def record(self, *events: Event) -> None:
        """Return once auditd has stored the events, or raise `Unavailable` or `DiskFull`.

        After a failure they still arrive later, so post whatever event closes them.
        """
        await self._acknowledged(await self._store(events, LINGER_SECONDS))

    async def flush(self) -> None:
        """Return once auditd has stored all that was posted, or raise `Unavailable` or `DiskFull`."""
        await self.record()

    def _blocked_seconds(self) -> float:
        return time.monotonic() - self._failing_since if self._failing_since else 0

    async def _store(self, events: Sequence[Event], linger: float) -> int:
        telemetry.count_events(events)
        stored: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._incoming.append((events, stored))
        self._linger = min(self._linger, linger)
        self._to_store.set()
        return await stored

    async def _acknowledged(self, position: int) -> None:
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting[done] = position
        self._to_send.set()
        try:
            await done
        finally:
            del self._waiting[done]

    async def _blocking(self, work: Callable[..., T], *args: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *args)

    async def _store_forever(self) -> None:
        """Whatever arrives during one flush to disk shares the next."""
        while await self._to_store.wait():
            self._to_store.clear()
            batch, self._incoming = self._incoming, []
            linger, self._linger = self._linger, ROUTINE_LINGER_SECONDS
            failure: Exception | None = None
            try:
                positions = await self._blocking(self._spool.add, [e for group, _ in batch for e in group])
                self._stored = max([self._stored, *positions])
            except Exception as error:
                log.exception("the outbox cannot be written")
                message = "The audit outbox cannot be written. `stockade logs` has the reason."
                failure = _refusal(error, Unavailable(message, code="outbox_unwritable", retry_after=5))
            for _, stored in batch:
                _settle(stored, self._stored, failure)
            self._send_within(linger)

    def _send_within(self, seconds: float) -> None:
        if self._lingering is None or time.monotonic() + seconds < self._send_at:
            self._stop_lingering()
            self._send_at = time.monotonic() + seconds
            self._lingering = asyncio.get_running_loop().call_later(seconds, self._to_send.set)

    def _stop_lingering(self) -> None:
        if self._lingering:
            self._lingering.cancel()
            self._lingering = None

    async def _send_forever(self) -> None:
        while True:
            self._to_send.clear()
            self._stop_lingering()
            asked = list(self._waiting)
            try:
                await self._send_all()
                self._failing_since = None
            except Exception as error:
                if not self._failing_since:
                    log.warning("auditd is not taking events; they wait in the outbox", exc_info=True)
                    self._failing_since = time.monotonic()
                message = "The audit log cannot be written, and nothing runs unrecorded. Try again shortly."
                # auditd may have come back since this attempt began, so later callers get one of their own.
                for done in self._waiting if isinstance(error, TimedOut) else asked:
                    unavailable = Unavailable(message, code="audit_unavailable", retry_after=1)
                    _settle(done, None, _refusal(error, unavailable))
            await wait(self._to_send, RETRY_SECONDS if self._failing_since else None)

    async def _send_all(self) -> None:
        """Sends what is stored now. What is stored meanwhile asks for a call of its own, in its own time."""
        stored = self._stored
        while True:
            last, entries = await self._blocking(self._spool.oldest, BATCH_EVENTS, BATCH_BYTES)
            if entries:
                request = AppendRequest(producer=self.producer, events=entries)
                await self._send(request, timeout=APPEND_DEADLINE)
            for done, position in self._waiting.items():
                if position <= last:
                    _settle(done, None, None)
            if not entries:
                return
            await self._blocking(self._spool.acknowledge, last)
            if last >= stored:
                return

    async def _forget_forever(self) -> None:
        # Sleeping first lets a daemon that was down for long repeat its last events harmlessly.
        while True:
            await asyncio.sleep(REMEMBER_IDS_SECONDS)
            with suppress(sqlite3.Error):
                await self._blocking(self._spool.forget_ids, time.time() - REMEMBER_IDS_SECONDS)


def _refusal(cause: Exception, otherwise: Unavailable) -> Exception:
    return disk.full() if disk.is_full_error(cause) else otherwise


def _settle(future: asyncio.Future[T], result: T, failure: Exception | None) -> None:
    if future.done():
        return
    if failure:
        future.set_exception(failure)
    else:
        future.set_result(result)
