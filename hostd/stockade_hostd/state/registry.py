"""The sandboxes of this host, and how a change to one reaches the database, the log and the watchers."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stockade_hostd.state.database import Database
from stockade_hostd.state.sandbox import Sandbox
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.errors import DiskFull, NotFound, Unavailable
from stockade_services.logs import get_logger
from stockade_services.outbox import Outbox
from stockade_services.tasks import wait

_TOMBSTONE_SECONDS = 900.0
# Whoever asked for a change gets it in the reply. Telling the watchers at once would only slow that reply.
_GATHER_SECONDS = 0.02
log = get_logger()


class Changes:
    """What one watcher has yet to hear. A slow one gets each sandbox once, in its latest state."""

    def __init__(self) -> None:
        self._sandboxes: dict[str, Sandbox] = {}
        self._any = asyncio.Event()

    def add(self, sandbox: Sandbox) -> None:
        self._sandboxes[sandbox.id] = sandbox
        self._any.set()

    async def take(self, seconds: float) -> list[Sandbox]:
        """The changes, or none after that long."""
        try:
            async with asyncio.timeout(seconds):
                await self._any.wait()
        except TimeoutError:
            return []
        await asyncio.sleep(_GATHER_SECONDS)
        self._any.clear()
        taken, self._sandboxes = self._sandboxes, {}
        return list(taken.values())


class Registry:
    def __init__(self, database: Database, outbox: Outbox) -> None:
        self._database = database
        self._outbox = outbox
        self._sandboxes: dict[str, Sandbox] = {}
        self._present: dict[str, Sandbox] = {}
        self._unsaved: set[Sandbox] = set()
        self._watchers: set[Changes] = set()
        self._tombstones: dict[str, float] = {}
        self._next_change = asyncio.Event()

    def all(self) -> list[Sandbox]:
        return list(self._sandboxes.values())

    def present(self) -> list[Sandbox]:
        """Those that have not ended, and so take up room."""
        return list(self._present.values())

    @property
    def watched(self) -> bool:
        """Whether a gateway is listening."""
        return bool(self._watchers)

    async def changed(self, seconds: float | None = None) -> None:
        """Returns at the next change to any sandbox, or after that long."""
        await wait(self._next_change, seconds)

    async def occupied(self) -> None:
        """Returns once the host has a sandbox."""
        while not self._present:
            await self.changed()

    def add(self, sandbox: Sandbox) -> None:
        self._sandboxes[sandbox.id] = sandbox
        if not sandbox.record.ended:
            self._present[sandbox.id] = sandbox
        if sandbox.record.unposted:
            self._unsaved.add(sandbox)

    def find(self, sandbox_id: str) -> Sandbox | None:
        return self._sandboxes.get(sandbox_id)

    def owned(self, caller: Caller, sandbox_id: str) -> Sandbox:
        sandbox = self._sandboxes.get(sandbox_id)
        if sandbox is None or sandbox.record.org_id != caller.tenant.org_id:
            raise NotFound(f"There is no sandbox {sandbox_id[:64]} on this host.", code="sandbox_not_found")
        return sandbox

    async def started(self, caller: Caller, sandbox_id: str) -> Sandbox:
        """The caller's sandbox, once its start is over, if it is live."""
        sandbox = self.owned(caller, sandbox_id)
        if sandbox.starting and not sandbox.starting.done():
            await asyncio.wait([sandbox.starting])
        sandbox.require_live()
        return sandbox

    def add_tombstone(self, sandbox_id: str) -> None:
        """A destroy can overtake the create that it is meant for, which must then not happen."""
        now = time.monotonic()
        self._tombstones = {other: until for other, until in self._tombstones.items() if until > now}
        self._tombstones[sandbox_id] = now + _TOMBSTONE_SECONDS

    def has_tombstone(self, sandbox_id: str) -> bool:
        return self._tombstones.get(sandbox_id, 0) > time.monotonic()

    async def record_first(self, sandbox: Sandbox, event: Event, saved: asyncio.Event) -> None:
        """Returns once auditd has the event. From `saved` on, a later hostd would post it and close it."""
        self._note(sandbox, event)
        await self._database.save(sandbox.record)
        saved.set()
        await self._outbox.record(event)
        _mark_posted(sandbox, [event.SerializeToString()])

    async def commit(self, sandbox: Sandbox, *events: Event, flush: bool = True) -> None:
        """Makes the record's changes and the events stand. On a full disk they wait for `retry`."""
        self._note(sandbox, *events)
        await self._save(sandbox, flush)

    async def hold(self, sandbox: Sandbox, *events: Event) -> None:
        """The quick half of `commit`: it survives hostd's death. Follow it with `post_held`."""
        self._note(sandbox, *events)
        self._unsaved.add(sandbox)
        with suppress(Unavailable, DiskFull):
            await self._write(sandbox, flush=False)

    async def post_held(self, sandbox: Sandbox) -> None:
        """Posts before it flushes, so that the events keep their place ahead of the guest's first command."""
        with suppress(Unavailable, DiskFull):
            await self._post(sandbox, list(sandbox.record.unposted), routine=True)
        await self._save(sandbox, flush=True)

    async def retry(self) -> None:
        for sandbox in list(self._unsaved):
            await self._save(sandbox, flush=True)

    async def forget(self, sandbox: Sandbox) -> None:
        """Drops a sandbox that has ended, unless something of it remains to be dealt with."""
        record = sandbox.record
        at_work = sandbox.lock.locked() or (sandbox.ending and not sandbox.ending.done())
        remains = at_work or record.volumes or record.unposted or sandbox in self._unsaved
        if record.ended and not remains and self._sandboxes.get(sandbox.id) is sandbox:
            del self._sandboxes[sandbox.id]
            await self._database.forget(sandbox.id)

    @contextmanager
    def watch(self) -> Iterator[Changes]:
        changes = Changes()
        self._watchers.add(changes)
        try:
            yield changes
        finally:
            self._watchers.remove(changes)

    def _note(self, sandbox: Sandbox, *events: Event) -> None:
        record = sandbox.record
        record.revision = max(record.revision + 1, time.time_ns() // 1000)
        record.unposted.extend(event.SerializeToString() for event in events)
        if record.ended and self._present.get(record.id) is sandbox:
            del self._present[record.id]
        for watcher in self._watchers:
            watcher.add(sandbox)
        self._next_change.set()
        self._next_change.clear()

    async def _save(self, sandbox: Sandbox, flush: bool) -> None:
        # The events are saved with the change and dropped once the outbox has them. A restart posts what is
        # not dropped, and the outbox passes over an id that it has seen, so each arrives exactly once.
        self._unsaved.discard(sandbox)
        unposted = list(sandbox.record.unposted)
        try:
            await self._write(sandbox, flush)
            if unposted:
                await self._post(sandbox, unposted)
                await self._write(sandbox, flush=False)
        except (Unavailable, DiskFull) as error:
            log.warning("a change waits to be saved", sandbox=sandbox.id, code=error.code)
            self._unsaved.add(sandbox)

    async def _post(self, sandbox: Sandbox, events: list[bytes], *, routine: bool = False) -> None:
        await self._outbox.post(*map(Event.FromString, events), routine=routine)
        _mark_posted(sandbox, events)

    async def _write(self, sandbox: Sandbox, flush: bool) -> None:
        if self._sandboxes.get(sandbox.id) is sandbox:  # Not since forgotten, or replaced by its wake.
            await self._database.save(sandbox.record, flush=flush)


def _mark_posted(sandbox: Sandbox, posted: list[bytes]) -> None:
    sandbox.record.unposted = [event for event in sandbox.record.unposted if event not in posted]
