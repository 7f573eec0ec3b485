"""Brings the archive up to date with each log, and notices a log that no longer extends its archive."""

from sqlalchemy import insert, select, update

from stockade.verify.checkpoint import Checkpoint
from stockade.verify.entry import PLATFORM_LOG
from stockade.verify.errors import VerificationError
from stockade.verify.keys import KeyChain
from stockade_auditd.archive.bucket import Bucket
from stockade_auditd.archive.segments import Segments
from stockade_auditd.auditd import Auditd
from stockade_auditd.tables import archived, logs
from stockade_services.errors import Corrupt, StockadeError

FAILURES_BEFORE_ALERT = 3


class Archive:
    def __init__(self, auditd: Auditd) -> None:
        self._auditd = auditd
        self._bucket = Bucket(auditd.settings)
        self._segments = Segments(auditd, self._bucket)
        self._published_keys: KeyChain | None = None
        self._diverged: set[str] = set()
        self._failures = 0

    async def update(self) -> None:
        """A bucket that is down delays the archive and nothing else."""
        async with self._auditd.leases.hold("archive") as mine:
            if not mine:
                return
            try:
                await self._update()
                self._failures = 0
            except StockadeError as error:
                self._failures += 1
                if self._failures == FAILURES_BEFORE_ALERT:
                    await self._auditd.alert(
                        PLATFORM_LOG, "archive_failing", ("service", "auditd"), cause=error.message
                    )
                raise

    async def _update(self) -> None:
        chain = await self._auditd.notary.chain()
        if chain != self._published_keys:
            for name, text in chain.files().items():
                await self._bucket.put(
                    f"{chain.keys[0].name}/{name}", text.encode(), self._bucket.longest_retention()
                )
            self._published_keys = chain
        progress = select(logs.c.log, logs.c.size, archived.c.checkpoint, archived.c.segments_end)
        async with self._auditd.engine.connect() as connection:
            rows = (
                await connection.execute(progress.outerjoin(archived, archived.c.log == logs.c.log))
            ).all()
        for log, size, note, segments_end in rows:
            published = Checkpoint.of(note).size if note else 0
            if size > published and log not in self._diverged:
                published = await self._publish(log, first=note is None)
            if log not in self._diverged:
                await self._segments.close_due(log, segments_end or 0, published)
        await self._segments.purge_expired()

    async def _publish(self, log: str, first: bool) -> int:
        """Returns the size that is now published."""
        head = await self._auditd.notary.checkpoint(log)
        origin, size = head.checkpoint.origin, head.checkpoint.size
        newest = await self._bucket.get(f"{origin}/checkpoint")
        if newest is not None and not await self._extends(log, size, newest):
            self._diverged.add(log)
            await self._auditd.alert(PLATFORM_LOG, "log_diverged", ("audit_log", log), origin=origin)
            return 0
        note = head.note.encode()
        await self._bucket.put(f"{origin}/checkpoints/{size:012}", note, self._bucket.longest_retention())
        await self._bucket.put(f"{origin}/checkpoint", note)
        async with self._auditd.engine.begin() as connection:
            if first:
                await connection.execute(
                    insert(archived).values(log=log, checkpoint=head.note, segments_end=0)
                )
            else:
                await connection.execute(
                    update(archived).where(archived.c.log == log).values(checkpoint=head.note)
                )
        return size

    async def _extends(self, log: str, size: int, note: bytes) -> bool:
        """False after the database was rolled back or rewritten. The archive is then kept as evidence."""
        try:
            earlier = Checkpoint.of(note.decode(errors="replace"))
            return earlier.size <= size and earlier.root == await self._auditd.trees.root(log, earlier.size)
        except (VerificationError, Corrupt):
            return False
