"""Erases the bodies that are due. Their headers stay, and so the tree and every proof do."""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, delete, exists, func, literal, select
from sqlalchemy.ext.asyncio import AsyncConnection

from stockade_auditd.auditd import Auditd
from stockade_auditd.clock import now_ms, to_ms
from stockade_auditd.records import PERMANENT, tenant_of
from stockade_auditd.tables import among, bodies, holds
from stockade_evidence.entry import EXPIRY_EVENT
from stockade_services.events import new_event, system_caller

BATCH_ENTRIES = 2000
"""Bounds how long ingest waits for the log's lock, and the size of one record."""


async def expire(auditd: Auditd) -> int:
    """Erase all that is due in every log, and say how many bodies that was."""
    async with auditd.engine.connect() as connection:
        cutoff = await _cutoff(connection)
    erased = 0
    for log in await auditd.trees.sizes():
        while count := await _expire_batch(auditd, log, cutoff):
            erased += count
    if erased and auditd.engine.dialect.name == "sqlite":
        async with auditd.engine.connect() as connection:
            # The write-ahead log still holds the pages as they were. Emptying it holds up writers while
            # it waits for readers, such as a backup, so it waits only briefly.
            patience = (await connection.exec_driver_sql("PRAGMA busy_timeout")).scalar_one()
            await connection.exec_driver_sql("PRAGMA busy_timeout=1000")
            await connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
            await connection.exec_driver_sql(f"PRAGMA busy_timeout={patience}")
    return erased


async def _cutoff(connection: AsyncConnection) -> int:
    """Due by both clocks: the record is dated by ours, and the database's trigger goes by its own."""
    if connection.dialect.name == "sqlite":
        return now_ms() - 1
    return min(now_ms(), to_ms((await connection.execute(select(func.clock_timestamp()))).scalar_one()))


async def _expire_batch(auditd: Auditd, log: str, cutoff: int) -> int:
    def held(*resources: ColumnElement[str]) -> ColumnElement[bool]:
        return exists().where(holds.c.log == log, holds.c.resource_id.in_(resources))

    due = select(bodies.c.idx).where(
        bodies.c.log == log, bodies.c.expires_ms <= cutoff, ~held(bodies.c.resource_id, bodies.c.related_id)
    )
    async with auditd.engine.connect() as connection:
        if await connection.scalar(select(held(literal("")))):
            return 0
        found = list(await connection.scalars(due.order_by(bodies.c.expires_ms).limit(BATCH_ENTRIES)))
    if not found:
        return 0
    async with auditd.appender.locked(log) as transaction:
        connection = transaction.connection
        # A hold, or another process, may have come between the search and the lock.
        chosen = due.where(among(connection, bodies.c.idx, found), ~held(literal("")))
        indexes = sorted(await connection.scalars(chosen))
        if indexes:
            await connection.execute(
                delete(bodies).where(bodies.c.log == log, among(connection, bodies.c.idx, indexes))
            )
            event = new_event(
                EXPIRY_EVENT,
                system_caller("auditd", tenant_of(log)),
                action="audit.expire",
                resource=("audit_log", log),
                details={"count": len(indexes), "ranges": _ranges(indexes)},
            )
            event.retention_class = PERMANENT
            await transaction.record(event)
    return len(indexes)


def _ranges(indexes: Iterable[int]) -> list[list[int]]:
    """Sorted indexes as pairs of first and last."""
    ranges: list[list[int]] = []
    for index in indexes:
        if ranges and ranges[-1][1] == index - 1:
            ranges[-1][1] = index
        else:
            ranges.append([index, index])
    return ranges
