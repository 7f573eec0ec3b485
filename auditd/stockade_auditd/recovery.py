"""Brings a restored database up to the newest checkpoint that was published, before it signs anything.

A log that cannot get there must not go on under its name, since it would sign a second history that
conflicts with a checkpoint that someone holds. It starts a new origin, and records what was lost.
"""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from tempfile import TemporaryFile

from sqlalchemy import delete, insert, select

from stockade_auditd import tables
from stockade_auditd.appending import Transaction
from stockade_auditd.archive.bucket import Bucket
from stockade_auditd.archive.retrieval import Retrieval
from stockade_auditd.archive.segments import Segments
from stockade_auditd.auditd import Auditd
from stockade_auditd.clock import parse_ms
from stockade_auditd.records import PERMANENT, tenant_of
from stockade_evidence import entry
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import PLATFORM_LOG, Entry, Json
from stockade_evidence.errors import VerificationError
from stockade_evidence.keys import KeyChain, Trust
from stockade_evidence.merkle import Frontier
from stockade_evidence.note import to_base64
from stockade_services.errors import Corrupt
from stockade_services.events import new_event, system_caller

BATCH_ENTRIES = 1000


@dataclass(frozen=True)
class Recovered:
    log: str
    origin: str
    restored: int
    """How many entries the database had."""
    caught_up: int
    """How many more the archive gave."""
    loss: str | None
    """Why the log is under a new origin, if it is."""


async def recover(auditd: Auditd, *, without_archive: bool = False) -> list[Recovered]:
    """No other auditd may run meanwhile. It raises if the archive cannot be reached, and can be run again."""
    bucket = Bucket(auditd.settings)
    archive = Retrieval(bucket, auditd.notary.name)
    theirs = None if without_archive else await archive.chain()
    ours = await auditd.notary.chain()
    logs = set(await auditd.trees.sizes()) | (await archive.logs() if theirs else set())
    recovery = _Recovery(auditd, archive, Segments(auditd, bucket), Trust(ours.keys, required=True))
    results = [await recovery.run(log, theirs) for log in sorted(logs)]
    if theirs and len(theirs.rotations) > len(ours.rotations):
        # These keys were retired after the backup, and their successors are lost.
        await auditd.notary.rotate(system_caller("auditd"))
    for result in results:
        if result.loss:
            await auditd.alert(PLATFORM_LOG, "log_restarted", ("audit_log", result.log), origin=result.origin)
    return results


async def check(auditd: Auditd) -> int:
    """Recompute each log's tree from its entries, signing nothing. Returns how many there are."""
    total = 0
    for log, size in (await auditd.trees.sizes()).items():
        tree = Frontier()
        async for page in auditd.reader.entries(log, 0, size):
            for stored in page:
                try:
                    tree.append(Entry.check(stored.parsed()).leaf)
                except (VerificationError, ValueError) as error:
                    raise Corrupt(f"Entry {stored.idx} of the log {log} is damaged: {error}.") from None
        if not tree.root() == (await auditd.trees.head(log)).root() == await auditd.trees.root(log, size):
            raise Corrupt(f"The entries of the log {log} are not those of its tree.")
        total += size
    return total


class _Recovery:
    def __init__(self, auditd: Auditd, archive: Retrieval, segments: Segments, trust: Trust) -> None:
        self._auditd = auditd
        self._archive = archive
        self._segments = segments
        self._trust = trust

    async def run(self, log: str, chain: KeyChain | None) -> Recovered:
        head = await self._auditd.trees.head(log)
        restored = head.size
        origin, newest, loss = self._auditd.notary.origin(log), None, "archive_missing"
        if chain:
            ours = Checkpoint(origin, head.size, head.root())
            published = await self._archive.published(log, ours, self._trust, chain)
            # One of an origin that has already been ended binds nothing.
            binding = [checkpoint for checkpoint in published.checkpoints if checkpoint.origin >= origin]
            newest = binding[-1] if binding else None
            await self._catch_up(log, binding)
            reached = newest is None or await self._extends(log, newest)
            loss = "archive_damaged" if published.damaged else "" if reached else "entries_lost"
            origin = newest.origin if newest else origin
        caught_up = (await self._auditd.trees.head(log)).size - restored
        details: Json = {"restored_entries": restored, "caught_up_entries": caught_up}
        if loss:
            details |= {
                "previous_origin": origin,
                "published_size": newest and newest.size,
                "published_root": newest and to_base64(newest.root),
            }
            origin = f"{self._auditd.notary.name}/{log}.{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}"
        event = new_event(
            entry.LOSS_EVENT if loss else "audit.restored",
            system_caller("auditd", tenant_of(log)),
            action="audit.restore",
            resource=("audit_log", log),
            status="failed" if loss else "completed",
            reason=loss,
            details=details | {"origin": origin},
        )
        event.retention_class = PERMANENT
        async with self._auditd.appender.locked(log) as transaction:
            if origin != self._auditd.notary.origin(log):
                await self._auditd.notary.adopt_origin(transaction, log, origin)
            await transaction.record(event)
        return Recovered(log, origin, restored, caught_up, loss or None)

    async def _extends(self, log: str, checkpoint: Checkpoint) -> bool:
        trees = self._auditd.trees
        return checkpoint.size <= (await trees.head(log)).size and checkpoint.root == await trees.root(
            log, checkpoint.size
        )

    async def _catch_up(self, log: str, checkpoints: list[Checkpoint]) -> None:
        """Take from the archive only as much as leads to the root of a signed checkpoint."""
        async with self._auditd.engine.connect() as connection:
            progress = select(tables.archived.c.segments_end).where(tables.archived.c.log == log)
            segments_end = await connection.scalar(progress) or 0
        tree = await self._auditd.trees.head(log)
        restored = proved = tree.size
        roots = {checkpoint.size: checkpoint.root for checkpoint in checkpoints}
        with TemporaryFile("w+", dir=self._auditd.settings.state) as spool:
            async for item, line in self._archive.entries(log, segments_end):
                if item.index == tree.size:
                    tree.append(item.leaf)
                    spool.write(json.dumps(line) + "\n")
                    if tree.size in roots and roots[tree.size] == tree.root():
                        proved = tree.size
            spool.seek(0)
            lines = map(json.loads, islice(spool, proved - restored))
            while batch := list(islice(lines, BATCH_ENTRIES)):
                async with self._auditd.appender.locked(log) as transaction:
                    await transaction.reinstate(log, batch)
                    for line in batch:
                        await _replay(transaction, log, line)
        async for closed, expiries in self._archive.segments(log, segments_end):
            if closed.stop <= proved:
                await self._segments.note_closed(log, closed, expiries)


async def _replay(transaction: Transaction, log: str, event: Json) -> None:
    """Redo what auditd did along with a record: a hold must still hold, and a deleted webhook stay silent."""
    if event["log"]["header"]["producer"] != entry.OWN_PRODUCER or "event" not in event:
        return
    name, resource_id, execute = event["event"], event["resource"]["id"], transaction.connection.execute
    if name == entry.HOLD_PLACED_EVENT:
        hold = {
            "log": log,
            "id": resource_id,
            "resource_id": event["details"]["resource_id"] or "",
            "reason": event["details"]["reason"],
            "placed_by": event["actor"]["type"],
            "placed_ms": parse_ms(event["occurred_at"]),
        }
        await execute(insert(tables.holds).values(hold))
    elif name in (entry.HOLD_RELEASED_EVENT, "webhook.deleted"):
        rows = tables.holds if name == entry.HOLD_RELEASED_EVENT else tables.webhooks
        await execute(delete(rows).where(rows.c.log == log, rows.c.id == resource_id))
