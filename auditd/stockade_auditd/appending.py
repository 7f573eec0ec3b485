"""The only code that adds to a log."""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import cache

from sqlalchemy import Executable, Table, bindparam, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from stockade_auditd import clock, tables
from stockade_auditd.clock import parse_ms
from stockade_auditd.records import Record, RecordMaker, body_columns, log_of
from stockade_auditd.tree import FIRST_STORED_LEVEL, node_key
from stockade_evidence import entry
from stockade_evidence.merkle import Frontier, Node, leaf_hash
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_services import database, disk
from stockade_services.errors import Unavailable
from stockade_services.logs import get_logger

MAX_BATCH_EVENTS = 10_000
_COPY_FROM_ROWS = 32
_SLICE_EVENTS = 20
logger = get_logger()

_GROW = (
    update(tables.logs)
    .where(tables.logs.c.log == bindparam("name"))
    .values(size=bindparam("size"), frontier=bindparam("frontier"), own_sequence=bindparam("own_sequence"))
)


@dataclass
class _Head:
    frontier: Frontier
    own_sequence: int


class Transaction:
    """Holds the locks of some logs. Whatever else is written on `connection` commits with the events."""

    def __init__(self, connection: AsyncConnection, heads: dict[str, _Head], maker: RecordMaker) -> None:
        self.connection = connection
        self._heads = heads
        self._maker = maker

    def size(self, log: str) -> int:
        return self._heads[log].frontier.size

    async def record(self, *events: Event) -> None:
        """Append events that auditd itself produces."""
        await self.append(
            [self._maker.make(event, entry.OWN_PRODUCER, 0, clock.now_ms()) for event in events]
        )

    async def append(self, records: Sequence[Record]) -> None:
        """Append the records whose ids are new to their logs."""
        repeats = await self._append_new(records)
        # Two gateways can each send one event, under a number of its own. Dropped, that would be a gap.
        stand_ins = [
            self._maker.stand_in(record, clock.now_ms())
            for record, first in repeats
            if record.sequence
            and (record.producer, record.sequence) != (first["producer"], first["sequence"])
        ]
        if stand_ins:
            await self._append_new(stand_ins)

    async def _append_new(self, records: Sequence[Record]) -> list[tuple[Record, entry.Json]]:
        """Returns the other records, each with the header that its id has already."""
        ids = {"ids": [record.event_id for record in records]}
        stored = await self.connection.execute(_stored_headers(self.connection.dialect.name), ids)
        seen: dict[tuple[str, str], str | bytes] = {(log, name): header for log, name, header in stored}
        additions, repeats = [], []
        for record in records:
            if first := seen.get((record.log, record.event_id)):
                repeats.append((record, json.loads(first)))
                continue
            sequence = record.sequence
            if record.producer == entry.OWN_PRODUCER:
                sequence = self._heads[record.log].own_sequence = self._heads[record.log].own_sequence + 1
            header = seen[record.log, record.event_id] = entry.make_header(
                record.event, record.digest, record.producer, sequence, record.recorded_at
            )
            additions.append((record.log, record.event_id, header, record.columns))
        await self._add(additions)
        return repeats

    async def reinstate(self, log: str, lines: Sequence[entry.Json]) -> None:
        """Put back the next entries exactly as they were. The caller has proved them genuine."""
        additions = []
        for line in lines:
            event = dict(line)
            place = event.pop("log")
            header, columns = place["header"], None
            if event:
                expires_ms = header["expires_at"] and parse_ms(header["expires_at"])
                salt = bytes.fromhex(place["salt"])
                columns = body_columns(
                    event, parse_ms(header["occurred_at"]), expires_ms, salt, entry.canonical(event)
                )
            if header["producer"] == entry.OWN_PRODUCER:
                self._heads[log].own_sequence = header["sequence"]
            additions.append((log, header["event_id"], entry.canonical(header), columns))
        await self._add(additions)

    async def _add(self, additions: Sequence[tuple[str, str, bytes, tuple[object, ...] | None]]) -> None:
        headers: list[tuple[object, ...]] = []
        bodies: list[tuple[object, ...]] = []
        nodes: list[tuple[object, ...]] = []
        grown: dict[str, _Head] = {}
        for log, event_id, header, columns in additions:
            head = grown[log] = self._heads[log]
            index = head.frontier.size
            headers.append((log, index, event_id, header.decode()))
            if columns:
                bodies.append((log, index, *columns))
            completed = head.frontier.append(leaf_hash(header))
            for level in range(FIRST_STORED_LEVEL, len(completed)):
                nodes.append((log, node_key(Node(level, index >> level)), completed[level]))
        if not grown:
            return
        await self._insert(tables.headers, headers)
        await self._insert(tables.bodies, bodies)
        await self._insert(tables.nodes, nodes)
        await self.connection.execute(
            _GROW,
            [
                {
                    "name": log,
                    "size": h.frontier.size,
                    "frontier": h.frontier.pack(),
                    "own_sequence": h.own_sequence,
                }
                for log, h in grown.items()
            ],
        )

    async def _insert(self, table: Table, rows: list[tuple[object, ...]]) -> None:
        """Rows go to the driver as they are: per-row work in SQLAlchemy would double the cost of ingest."""
        if not rows:
            return
        names = [column.name for column in table.columns]
        postgres = self.connection.dialect.name == "postgresql"
        if postgres and len(rows) >= _COPY_FROM_ROWS:
            driver = (await self.connection.get_raw_connection()).driver_connection
            assert driver is not None
            await driver.copy_records_to_table(table.name, records=rows, columns=names)
            return
        marks = ", ".join(f"${n}" if postgres else "?" for n in range(1, len(names) + 1))
        statement = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({marks})"
        await self.connection.exec_driver_sql(statement, rows)


class Appender:
    """Appends durably. Batches that arrive during one commit share the next."""

    def __init__(self, engine: AsyncEngine, maker: RecordMaker) -> None:
        self._engine = engine
        self._maker = maker
        self._queue: deque[tuple[Sequence[Record], asyncio.Future[None]]] = deque()
        self._queued = asyncio.Event()
        self.appended = asyncio.Event()
        """Set after each of this process's transactions, for the one loop that follows the logs."""
        # Large batches are made one at a time and in slices, so that the database stores one meanwhile.
        self._making = asyncio.Lock()

    @asynccontextmanager
    async def locked(self, *logs: str) -> AsyncIterator[Transaction]:
        """Each process reads a tree's edge under its row's lock, which is why several never fork it."""
        async with self._engine.begin() as connection:
            if connection.dialect.name == "sqlite":
                await database.lock(connection, "audit logs")
            heads = await _lock_heads(connection, logs)
            if exist := len(heads) == len(set(logs)):
                yield Transaction(connection, heads, self._maker)
        if exist:
            self.appended.set()
            return
        await self._create(logs)
        async with self.locked(*logs) as transaction:
            yield transaction

    async def _create(self, logs: Collection[str]) -> None:
        async with self._engine.begin() as connection:
            await database.lock(connection, "new audit logs")
            present = await connection.scalars(
                select(tables.logs.c.log).where(tables.among(connection, tables.logs.c.log, logs))
            )
            for log in set(logs) - set(present):
                await connection.execute(
                    insert(tables.logs).values(log=log, size=0, frontier=b"", own_sequence=0)
                )

    async def record(self, *events: Event) -> None:
        """Append events that auditd itself produces."""
        async with self.locked(*(log_of(event.tenant) for event in events)) as transaction:
            await transaction.record(*events)

    async def submit(self, producer: str, events: Sequence[tuple[int, Event]]) -> None:
        """Return once a producer's numbered events are on disk. `run` must be running."""
        now = clock.now_ms()
        records: list[Record] = []
        async with self._making if len(events) > _SLICE_EVENTS else nullcontext():
            for sequence, event in events:
                records.append(self._maker.make(event, producer, sequence, now))
                if len(records) % _SLICE_EVENTS == 0:
                    await asyncio.sleep(0)
        if records:
            stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._queue.append((records, stored))
            self._queued.set()
            await stored

    async def run(self) -> None:
        while await self._queued.wait():
            self._queued.clear()
            while self._queue:
                await self._commit_next()

    async def _commit_next(self) -> None:
        records: list[Record] = []
        waiting = []
        while self._queue and len(records) < MAX_BATCH_EVENTS:
            batch, stored = self._queue.popleft()
            records.extend(batch)
            waiting.append(stored)
        failure: Exception | None = None
        try:
            async with self.locked(*{record.log for record in records}) as transaction:
                await transaction.append(records)
        except Exception as error:
            logger.exception("events could not be stored", events=len(records))
            message = "auditd cannot write to its database. Check that it is up."
            unavailable = Unavailable(message, code="audit_unavailable", retry_after=1)
            failure = disk.full() if disk.is_full_error(error) else unavailable
        for stored in waiting:
            if stored.done():
                continue
            if failure:
                stored.set_exception(failure)
            else:
                stored.set_result(None)


async def _lock_heads(connection: AsyncConnection, logs: Collection[str]) -> dict[str, _Head]:
    rows = await connection.execute(_locked_heads(connection.dialect.name), {"logs": list(logs)})
    return {row.log: _Head(Frontier(row.size, row.frontier), row.own_sequence) for row in rows}


@cache
def _locked_heads(dialect: str) -> Executable:
    """In one order for all processes, so that they cannot deadlock."""
    named = tables.among_parameter(dialect, tables.logs.c.log, bindparam("logs"))
    return select(tables.logs).where(named).order_by(tables.logs.c.log).with_for_update()


@cache
def _stored_headers(dialect: str) -> Executable:
    headers = tables.headers.c
    named = tables.among_parameter(dialect, headers.event_id, bindparam("ids"))
    return select(headers.log, headers.event_id, headers.header).where(named)
