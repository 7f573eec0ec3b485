"""The outbox's file: events that auditd has not yet acknowledged, and the counters that number them."""

import secrets
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path

from stockade_protos.audit.v1.ingest_pb2 import Event, SequencedEvent
from stockade_services import disk
from stockade_services.config import ConfigError

FORMAT_VERSION = 1
_SCHEMA = """
CREATE TABLE identity (id TEXT NOT NULL);
CREATE TABLE counters (org_id TEXT PRIMARY KEY, last INTEGER NOT NULL);
CREATE TABLE waiting (position INTEGER PRIMARY KEY AUTOINCREMENT, entry BLOB NOT NULL);
CREATE TABLE seen (event_id TEXT PRIMARY KEY, position INTEGER NOT NULL, at REAL NOT NULL) WITHOUT ROWID;
"""


class Spool:
    """Blocking, and for one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.executescript("PRAGMA journal_mode=WAL; PRAGMA secure_delete=ON;")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version == 0:
            self._db.executescript(
                f"BEGIN; {_SCHEMA} INSERT INTO identity VALUES ('{secrets.token_hex(4)}');"
                f"PRAGMA user_version={FORMAT_VERSION}; COMMIT;"
            )
        elif version != FORMAT_VERSION:
            raise ConfigError(f"{path} has format {version}, from a later release. Upgrade Stockade.")
        self.identity: str = self._db.execute("SELECT id FROM identity").fetchone()[0]

    def add(self, events: Sequence[Event]) -> list[int]:
        """Store the events durably and return their positions.

        An id seen before keeps its place: auditd would drop the copy, and its number would be a gap.
        """
        self._db.execute("PRAGMA synchronous=FULL")
        disk.make_room()
        with self._db:
            return [self._add(event) for event in events]

    def _add(self, event: Event) -> int:
        if row := self._db.execute("SELECT position FROM seen WHERE event_id=?", [event.event_id]).fetchone():
            return int(row[0])
        (sequence,) = self._db.execute(
            "INSERT INTO counters VALUES (?, 1) ON CONFLICT DO UPDATE SET last=last+1 RETURNING last",
            [event.tenant.org_id],
        ).fetchone()
        entry = SequencedEvent(sequence=sequence, event=event).SerializeToString()
        position = self._db.execute("INSERT INTO waiting (entry) VALUES (?)", [entry]).lastrowid or 0
        self._db.execute("INSERT INTO seen VALUES (?, ?, ?)", [event.event_id, position, time.time()])
        return position

    def oldest(self, most: int, most_bytes: int) -> tuple[int, list[SequencedEvent]]:
        """The next batch, and the position up to which it accounts for everything."""
        entries: list[SequencedEvent] = []
        rows = self._db.execute("SELECT position, entry FROM waiting ORDER BY position LIMIT ?", [most])
        last = 0
        for position, entry in rows:
            entries.append(SequencedEvent.FromString(entry))
            last = position
            if (most_bytes := most_bytes - len(entry)) < 0:
                break
        rows.close()
        if not entries:
            last = self.last_position()
        return last, entries

    def last_position(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()[0])

    def acknowledge(self, position: int) -> None:
        # No flush is needed: if this is lost the batch is sent again, and auditd passes over it.
        self._db.execute("PRAGMA synchronous=NORMAL")
        disk.make_room()
        with self._db:
            self._db.execute("DELETE FROM waiting WHERE position <= ?", [position])

    def forget_ids(self, older_than: float) -> None:
        with self._db:
            self._db.execute("DELETE FROM seen WHERE at < ?", [older_than])

    def close(self) -> None:
        self._db.close()
