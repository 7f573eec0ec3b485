"""Gathers the events of one execution, with proofs, from any id that touches it."""

from dataclasses import replace

from stockade_auditd.auditd import Auditd
from stockade_auditd.locating import locate
from stockade_auditd.reading import ALL_CLASSES, Filter, Stored
from stockade_auditd.signing import SignedCheckpoint
from stockade_evidence.entry import PLATFORM_LOG, Json
from stockade_evidence.note import to_base64
from stockade_evidence.trace import CREATED, FORMAT, POLICY_EVENTS, SNAPSHOT_CREATED, sandbox_of, summarise
from stockade_services.errors import NotFound

EVENTS_AT_EACH_END = 250
MAX_SNAPSHOTS = 50
MAX_ANCESTORS = 200


async def trace(auditd: Auditd, log: str, wanted: str, head: SignedCheckpoint | None = None) -> Json:
    """A "stockade-trace/2" document for a sandbox, snapshot, request or event id, under `head`."""
    head = head or await auditd.notary.checkpoint(log)
    search = _Search(auditd, log, head.checkpoint.size)
    sandbox_id = await search.resolve(wanted)
    if sandbox_id:
        await search.add_execution(sandbox_id)
        await search.add_ancestors(sandbox_id)
    entries = sorted(
        search.found.values(), key=lambda e: (e["log"]["header"]["occurred_at"], e["log"]["index"])
    )
    proofs = await auditd.trees.inclusion(log, search.found, head.checkpoint.size)
    return {
        "format": FORMAT,
        "id": wanted,
        "summary": summarise(sandbox_id, entries),
        "events": entries,
        "truncated": search.truncated,
        "proofs": {str(index): [to_base64(digest) for digest in proof] for index, proof in proofs.items()},
        "checkpoint": head.note,
        **head.chain.to_json(),
    }


class _Search:
    def __init__(self, auditd: Auditd, log: str, size: int) -> None:
        self._reader = auditd.reader
        self._log = log
        self._size = size
        self.found: dict[int, Json] = {}
        self.truncated = False

    async def resolve(self, wanted: str) -> str | None:
        """Keep the events that the id names, and return the sandbox that they concern."""
        stored = await self._reader.by_event_id(self._log, wanted)
        events = self._keep([stored]) if stored and stored.idx < self._size else []
        if wanted and not events:
            events = await self._add(Filter(resource_id=wanted))
        if wanted and not events:
            events = await self._add(Filter(request_id=wanted, classes=ALL_CLASSES))
        if not events:
            raise await self._not_here(wanted)
        if events[0].get("resource", {}).get("type") == "snapshot":
            events = [*events, *await self._add(Filter(resource_id=events[0]["resource"]["id"]))]
        births_first = sorted(events, key=lambda event: event.get("event") != CREATED)
        return next(filter(None, map(sandbox_of, births_first)), None)

    async def _not_here(self, wanted: str) -> NotFound:
        found = await locate(self._reader, self._log, wanted)
        if found is None or found.log == self._log:
            return NotFound(
                f"The log has no sandbox, snapshot, request or event with the id {wanted[:80]!r}."
            )
        return NotFound(
            "This record is in the platform's log, which an operator's key traces. "
            "The console shows it, and your evidence pack has a copy."
            if found.log == PLATFORM_LOG
            else f"This id is in the log of the org {found.log}. Its own 'audit' keys can trace it.",
            code="in_another_log",
        )

    async def add_execution(self, sandbox_id: str) -> None:
        await self._add(Filter(resource_id=sandbox_id))
        if self.truncated:  # The summary names each policy, also those from the middle of a long life.
            await self._add(Filter(resource_id=sandbox_id, events=POLICY_EVENTS))
        derived = await self._add(Filter(related_id=sandbox_id))
        snapshots = [event["resource"]["id"] for event in derived if event["event"] == SNAPSHOT_CREATED]
        self.truncated |= len(snapshots) > MAX_SNAPSHOTS
        for snapshot_id in snapshots[:MAX_SNAPSHOTS]:
            await self._add(Filter(resource_id=snapshot_id), 5)
            await self._add(Filter(related_id=snapshot_id), 5)

    async def add_ancestors(self, sandbox_id: str) -> None:
        for _ in range(MAX_ANCESTORS):
            details = await self._birth(sandbox_id, CREATED)
            source = await self._birth(details.get("from_snapshot"), SNAPSHOT_CREATED)
            parent = details.get("parent_id") or source.get("sandbox_id")
            if not isinstance(parent, str) or not parent:
                return
            sandbox_id = parent
        self.truncated = True

    async def _birth(self, resource_id: object, name: str) -> Json:
        """Keep the event that made a resource, and return its details."""
        if not isinstance(resource_id, str) or not resource_id:
            return {}
        where = Filter(resource_id=resource_id, events=[name], size=self._size)
        events = self._keep(await self._reader.first(self._log, where, 1))
        return events[0]["details"] if events else {}

    async def _add(self, where: Filter, each_end: int = EVENTS_AT_EACH_END) -> list[Json]:
        """Of a very long history keep the two ends, which hold its start and how it finished."""
        where = replace(where, size=self._size)
        stored = await self._reader.first(self._log, where, 2 * each_end + 1)
        if len(stored) > 2 * each_end:
            self.truncated = True
            stored[each_end:] = reversed(await self._reader.first(self._log, where, each_end, newest=True))
        return self._keep(stored)

    def _keep(self, stored: list[Stored]) -> list[Json]:
        return [self.found.setdefault(entry.idx, entry.parsed()) for entry in stored]
