"""Brings the archive up to date with each log, and notices a log that no longer extends its archive."""

import asyncio

from sqlalchemy import delete, insert, select

from stockade_auditd.archive.bucket import Bucket
from stockade_auditd.archive.layout import HEADERS, Layout
from stockade_auditd.archive.segments import Segments
from stockade_auditd.auditd import Auditd
from stockade_auditd.signing import SignedCheckpoint
from stockade_auditd.tables import archived, logs
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import PLATFORM_LOG
from stockade_evidence.errors import VerificationError
from stockade_evidence.keys import KeyChain
from stockade_services.errors import Corrupt, StockadeError
from stockade_services.logs import get_logger

FAILURES_BEFORE_ALERT = 3
RELEASE_SECONDS = 3
FLUSH_SECONDS = 5
logger = get_logger()


class Archive:
    def __init__(self, auditd: Auditd) -> None:
        self._auditd = auditd
        self._bucket = Bucket(auditd.settings)
        self._segments = Segments(auditd, self._bucket)
        self._published_keys: KeyChain | None = None
        self._diverged: set[str] = set()
        self._failures = 0
        self._layout = Layout(auditd.notary.name)
        self._released: dict[str, int] = {}
        self._turn = asyncio.Lock()

    async def update(self) -> None:
        """A bucket that is down delays the archive and nothing else."""
        async with self._turn, self._auditd.leases.hold("archive") as mine:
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

    async def flush(self) -> None:
        """At a clean stop, so that a restore then loses nothing."""
        try:
            await asyncio.wait_for(self.update(), FLUSH_SECONDS)
        except Exception:
            logger.warning("the archive is behind the log", exc_info=True)

    async def note_release(self, log: str, head: SignedCheckpoint) -> None:
        """A restore must know of each checkpoint that someone holds, or it could sign a conflicting one."""
        if self._released.get(log) == head.checkpoint.size or self._failures:
            return
        key = self._layout.open_checkpoint(log, head.checkpoint.size)
        try:
            await asyncio.wait_for(self._bucket.put(key, head.note.encode()), RELEASE_SECONDS)
            self._released[log] = head.checkpoint.size
        except (StockadeError, TimeoutError):
            logger.warning("a checkpoint was handed out that the archive does not have", log=log)

    async def _update(self) -> None:
        chain = await self._auditd.notary.chain()
        if chain != self._published_keys:
            for name, text in chain.files().items():
                await self._bucket.put(
                    self._layout.key_file(name), text.encode(), self._bucket.longest_retention()
                )
            self._published_keys = chain
        progress = select(logs.c.log, logs.c.size, archived.c.checkpoint, archived.c.segments_end)
        async with self._auditd.engine.connect() as connection:
            rows = (
                await connection.execute(progress.outerjoin(archived, archived.c.log == logs.c.log))
            ).all()
        for log, size, note, segments_end in rows:
            published, closed = Checkpoint.of(note).size if note else 0, segments_end or 0
            if log not in self._diverged and (
                size > published or await self._segments.is_due(log, closed, size)
            ):
                await self._publish(log, published, closed)
        await self._segments.purge_expired()

    async def _publish(self, log: str, published: int, closed: int) -> None:
        """The entries go first, so that the archive always holds all that its newest checkpoint covers."""
        head = await self._auditd.notary.sign_head(log)
        origin, size = head.checkpoint.origin, head.checkpoint.size
        try:
            newest = await self._newest(log, head.checkpoint)
        except (VerificationError, Corrupt):
            self._diverged.add(log)
            await self._auditd.alert(PLATFORM_LOG, "log_diverged", ("audit_log", log), origin=origin)
            return
        if newest is None and not await self._bucket.get(self._layout.segment(log, 0, HEADERS)):
            await self._segments.forget(log)
            closed = 0
        still_open = await self._segments.close_due(log, closed, size)
        continuing = newest is not None and newest.origin == origin and closed == still_open < published
        start = published if continuing else still_open
        if start < size:
            await self._segments.put_open(log, start, size)
        note = head.note.encode()
        await self._bucket.put(self._layout.checkpoint(origin, size), note, self._bucket.longest_retention())
        await self._bucket.put(self._layout.newest(log), note)
        for key in await self._bucket.keys(self._layout.open(log)):
            if Layout.is_checkpoint(key):
                superseded = Layout.number(key) <= size
            else:
                superseded = not continuing and not Layout.number(key) == start < size
            if superseded:
                await self._bucket.purge(key)
        async with self._auditd.engine.begin() as connection:
            await connection.execute(delete(archived).where(archived.c.log == log))
            await connection.execute(
                insert(archived).values(log=log, checkpoint=head.note, segments_end=still_open)
            )

    async def _newest(self, log: str, head: Checkpoint) -> Checkpoint | None:
        """The archive's newest checkpoint. It raises if the database was rolled back or rewritten since."""
        note = await self._bucket.get(self._layout.newest(log))
        if note is None:
            return None
        newest = Checkpoint.of(note.decode(errors="replace"))
        if newest.origin < head.origin:
            return newest  # A restore ended that origin, and recorded it.
        if newest.size > head.size or newest != Checkpoint(
            head.origin, newest.size, await self._auditd.trees.root(log, newest.size)
        ):
            raise VerificationError("the log does not extend its archive")
        return newest
