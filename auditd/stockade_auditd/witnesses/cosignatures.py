"""The cosignatures that are kept: of each witness, its first in each hour, and its newest."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from sqlalchemy import BigInteger, Column, MetaData, Row, String, Table, Text, delete, func, insert, select

from stockade_auditd import clock
from stockade_auditd.auditd import Auditd
from stockade_evidence import merkle
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.errors import VerificationError
from stockade_evidence.note import Note
from stockade_evidence.witnessing.checking import Cosigned
from stockade_evidence.witnessing.cosignature import WitnessKey, signature_line
from stockade_services import database
from stockade_services.errors import Exhausted, InvalidArgument

HOUR_MS = 3_600_000
MAX_WITNESSES = 32
"""Of one log, among those that cosigned within `ACTIVE_MS`. The operator's own are always let in."""
ACTIVE_MS = 30 * 24 * HOUR_MS
_PAGE = 200

table = Table(
    "audit_cosignatures",
    MetaData(),
    Column("origin", Text, primary_key=True),
    Column("witness", String(64), primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("key", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("stored_ms", BigInteger, nullable=False),
    Column("note", Text, nullable=False),
)
Kept = Row[*tuple[Any, ...]]


@dataclass
class Cosignatures:
    _auditd: Auditd

    async def add(self, log: str, key: WitnessKey, note: str, *, configured: bool = False) -> None:
        """It must be that witness's, on a checkpoint of this log."""
        try:
            checkpoint, at = Checkpoint.of(note), key.cosigned_at(note)
        except VerificationError as error:
            raise InvalidArgument(f"The cosignature is not accepted: {error}.") from None
        if at is None:
            raise InvalidArgument(f"The checkpoint has no dated cosignature by {key.name}.")
        parsed, trees = Note.parse(note), self._auditd.trees
        size = min(checkpoint.size, (await trees.head(log)).size)
        ours = Checkpoint(self._auditd.notary.origin(log), size, await trees.root(log, size))
        if parsed.text != ours.text:
            raise InvalidArgument("That is not a checkpoint of this log.")
        # Nothing else that came with it is kept, so that no sender can spoil another witness's line.
        own = next(each for name, each in parsed.signatures if (name, each[:4]) == (key.name, key.id))
        await self._keep(ours, key, f"{ours.text}\n{signature_line(key.name, own)}", configured)

    async def _keep(self, checkpoint: Checkpoint, key: WitnessKey, note: str, configured: bool) -> None:
        now, witness = clock.now_ms(), sha256(str(key).encode()).hexdigest()
        of_log = table.c.origin == checkpoint.origin
        own = (of_log, table.c.witness == witness)
        async with self._auditd.engine.begin() as connection:
            await database.lock(connection, f"cosignatures {checkpoint.origin}")
            newest = select(table).where(*own).order_by(table.c.number.desc()).limit(2)
            last = (await connection.execute(newest)).all()
            if last and _standing(key, last[0].note) >= _standing(key, note):
                return
            if not configured and not (last and last[0].stored_ms > now - ACTIVE_MS):
                active = select(func.count(table.c.witness.distinct()))
                active = active.where(of_log, table.c.stored_ms > now - ACTIVE_MS)
                if (await connection.execute(active)).scalar_one() >= MAX_WITNESSES:
                    raise Exhausted(f"A log takes cosignatures from {MAX_WITNESSES} witnesses in 30 days.")
            if len(last) == 2 and _adds_little(*last):
                await connection.execute(delete(table).where(*own, table.c.number == last[0].number))
            row = {"origin": checkpoint.origin, "witness": witness, "key": str(key), "size": checkpoint.size}
            number = last[0].number + 1 if last else 0
            await connection.execute(insert(table).values(**row, number=number, stored_ms=now, note=note))

    async def newest(self, origin: str) -> list[Kept]:
        """One for each witness."""
        of_log = table.c.origin == origin
        last = select(table.c.witness, func.max(table.c.number).label("number")).where(of_log)
        tops = last.group_by(table.c.witness).subquery()
        same = (table.c.witness == tops.c.witness) & (table.c.number == tops.c.number)
        async with self._auditd.engine.connect() as connection:
            return list(
                await connection.execute(select(table).join(tops, same).where(of_log).order_by("key"))
            )

    async def pages(self, origin: str, since_ms: int = 0) -> AsyncIterator[list[Kept]]:
        """Witness by witness, oldest first."""
        for newest in await self.newest(origin):
            async for page in self._of_witness(newest, since_ms):
                yield page

    async def _of_witness(self, newest: Kept, since_ms: int) -> AsyncIterator[list[Kept]]:
        own = (table.c.origin == newest.origin, table.c.witness == newest.witness)
        query, after = select(table).where(*own, table.c.stored_ms >= since_ms).order_by(table.c.number), -1
        while True:
            async with self._auditd.engine.connect() as connection:
                page = list(await connection.execute(query.where(table.c.number > after).limit(_PAGE)))
            if not page:
                return
            yield page
            after = page[-1].number

    async def for_pack(self, log: str, head: Checkpoint, start_ms: int, end_ms: int) -> AsyncIterator[bytes]:
        """Lines with proofs: each witness's of the period, its first two after that, and its newest."""
        for newest in await self.newest(head.origin):
            chosen, after = {}, 0
            async for page in self._of_witness(newest, start_ms):
                for row in page:
                    after += row.stored_ms >= end_ms
                    if after <= 2:
                        chosen[row.number] = row
                if after >= 2:
                    break
            rows = [row for row in (chosen | {newest.number: newest}).values() if 0 < row.size <= head.size]
            for at in range(0, len(rows), _PAGE):
                paths = [(row, merkle.consistency_path(row.size, head.size)) for row in rows[at : at + _PAGE]]
                hashes = await self._auditd.trees.hashes(log, {part for _, path in paths for part in path})
                for row, path in paths:
                    yield Cosigned(row.note, [hashes[part] for part in path]).line()


def _standing(key: WitnessKey, note: str) -> tuple[int, bytes]:
    """Its size, then its time."""
    return Checkpoint.of(note).size, Note.parse(note).signatures[0][1][len(key.id) :][:8]


def _adds_little(newer: Kept, older: Kept) -> bool:
    return bool(newer.size == older.size or newer.stored_ms // HOUR_MS == older.stored_ms // HOUR_MS)
