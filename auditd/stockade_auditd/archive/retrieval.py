"""Reads checkpoints and entries back out of the archive, trusting nothing in it."""

import gzip
import io
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from stockade_auditd.archive.bucket import Bucket
from stockade_auditd.archive.layout import HEADERS, Layout
from stockade_auditd.clock import parse_ms
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import MAX_LINE_BYTES, Entry, Json, parse_object
from stockade_evidence.errors import VerificationError
from stockade_evidence.keys import KEY_FILE, ROTATIONS_FILE, KeyChain, Trust
from stockade_services.objects.store import StoredVersion


@dataclass(frozen=True)
class Published:
    """The checkpoints of one log's latest origin, smallest first."""

    checkpoints: list[Checkpoint]
    damaged: bool
    """One could not be read or was not signed by our keys, so the newest is not known."""


class Retrieval:
    def __init__(self, bucket: Bucket, name: str) -> None:
        self._bucket = bucket
        self._layout = Layout(name)

    async def chain(self) -> KeyChain | None:
        """None if the archive has never seen this install."""
        with TemporaryDirectory() as directory:
            for name in (KEY_FILE, ROTATIONS_FILE):
                if text := await self._bucket.get(self._layout.key_file(name)):
                    Path(directory, name).write_bytes(text)
            with suppress(VerificationError):
                return KeyChain.read(Path(directory))
        return None

    async def logs(self) -> set[str]:
        prefixes = (self._layout.newest(), self._layout.open())
        return {
            key.removeprefix(at).partition("/")[0] for at in prefixes for key in await self._bucket.keys(at)
        }

    async def published(self, log: str, restored: Checkpoint, trust: Trust, chain: KeyChain) -> Published:
        released = filter(Layout.is_checkpoint, await self._bucket.keys(self._layout.open(log)))
        unlocked = [await self._bucket.get(key) for key in (self._layout.newest(log), *released)]
        notes = [note.decode(errors="replace") for note in unlocked if note is not None]
        found, damaged = [], False
        for note in (*notes, *await self._furthest(log, restored)):
            try:
                checkpoint, _ = trust.check_checkpoint(note, chain)
            except VerificationError:
                damaged = True
                continue
            if checkpoint.origin.rpartition("/")[2].partition(".")[0] == log:
                found.append(checkpoint)
            else:
                damaged = True
        latest = max((checkpoint.origin for checkpoint in found), default="")
        return Published(sorted((c for c in found if c.origin == latest), key=lambda c: c.size), damaged)

    async def _furthest(self, log: str, restored: Checkpoint) -> list[str]:
        """The last in `checkpoints/`, which a lock keeps even if `newest/` was deleted or put back."""

        def place(version: StoredVersion) -> tuple[str, int]:
            return Layout.origin_of(version.key), Layout.number(version.key)

        def last(versions: list[StoredVersion]) -> list[StoredVersion]:
            later = [each for each in versions if place(each) > (restored.origin, restored.size)]
            return [max(later, key=place)] if later else []

        first_origin = f"{self._layout.name}/{log}"
        prefixes = (Layout.checkpoints(first_origin), f"{first_origin}.")
        return [each.note for prefix in prefixes for each in await self._bucket.checkpoints(prefix, last)]

    async def segments(self, log: str, start: int) -> AsyncIterator[tuple[range, dict[str, int]]]:
        """The closed segments that follow on from `start`, and when each of their classes expires."""
        while True:
            stop, expiries = start, dict[str, int]()
            for entry, _ in _parse(await self._bucket.get(self._layout.segment(log, start, HEADERS))):
                stop, kind = entry.index + 1, entry.header["retention_class"]
                if entry.header["expires_at"]:
                    expiries[kind] = max(parse_ms(entry.header["expires_at"]), expiries.get(kind, 0))
            if stop <= start:
                return
            yield range(start, stop), expiries
            start = stop

    async def entries(self, log: str, segments_end: int) -> AsyncIterator[tuple[Entry, Json]]:
        """Entries that agree with themselves, from a segment's start on. Some may repeat or be missing."""
        async for closed, _ in self.segments(log, segments_end):
            found: dict[int, tuple[Entry, Json]] = {}
            for key in await self._bucket.keys(self._layout.segment_folder(log, closed.start)):
                for entry, line in _parse(await self._bucket.get(key)):
                    if entry.index in closed and (entry.event or entry.index not in found):
                        found[entry.index] = entry, line
            for index in sorted(found):
                yield found[index]
        for key in await self._bucket.keys(self._layout.open(log)):
            if not Layout.is_checkpoint(key):
                for parsed in _parse(await self._bucket.get(key)):
                    yield parsed


def _parse(data: bytes | None) -> Iterator[tuple[Entry, Json]]:
    """Up to the first damage."""
    with (
        suppress(VerificationError, OSError, EOFError, zlib.error),
        gzip.open(io.BytesIO(data or b"")) as file,
    ):
        while text := file.readline(MAX_LINE_BYTES):
            line = parse_object(text.decode(errors="replace"))
            yield Entry.check(line), line
