"""Tells a lawful expiry from a removal.

A body may be missing only if a later `audit.expired` record lists it, made after the expiry that
its header states and while no hold covered the whole log.
"""

import sqlite3
from collections.abc import Iterator

from stockade_evidence import entry
from stockade_evidence.entry import Entry
from stockade_evidence.report import MAX_FAULTS, Fault


class Erasures:
    """Feed it every entry of a log in order. `now` guards against a record that is dated ahead."""

    def __init__(self, now: str) -> None:
        self._now = now
        self._holds: set[str] = set()
        self.count = 0
        # An unnamed database spills to a temporary file, so memory stays flat however many await a record.
        self._pending = sqlite3.connect("")
        self._pending.execute(
            "CREATE TABLE erased (idx INTEGER PRIMARY KEY, id, expires_at, erased_at, held)"
        )

    def add(self, item: Entry) -> None:
        header, event = item.header, item.event
        if event is None:
            self.count += 1
            # SQLite takes no half of a surrogate pair, and the header is not yet known to be genuine.
            texts = (text and ascii(text)[1:-1] for text in (header["event_id"], header["expires_at"]))
            self._pending.execute("INSERT INTO erased VALUES (?, ?, ?, NULL, 0)", (item.index, *texts))
            return
        if header["producer"] != entry.OWN_PRODUCER or not isinstance(details := event.get("details"), dict):
            return
        if event.get("event") == entry.HOLD_PLACED_EVENT and not details.get("resource_id"):
            self._holds.add(str(details.get("hold_id")))
        elif event.get("event") == entry.HOLD_RELEASED_EVENT:
            self._holds.discard(str(details.get("hold_id")))
        elif event.get("event") == entry.EXPIRY_EVENT:
            self._settle(details.get("ranges"), min(header["recorded_at"], self._now))

    def _settle(self, ranges: object, erased_at: str) -> None:
        for span in ranges if isinstance(ranges, list) else []:
            if (
                isinstance(span, list)
                and len(span) == 2
                and all(type(n) is int and 0 <= n < 1 << 62 for n in span)
            ):
                # The first record to list an entry decides: a later one cannot make good an early erasure.
                listed = "idx BETWEEN ? AND ? AND erased_at IS NULL"
                if not self._holds:
                    self._pending.execute(
                        f"DELETE FROM erased WHERE {listed} AND expires_at <= ?", (*span, erased_at)
                    )
                self._pending.execute(
                    f"UPDATE erased SET erased_at = ?, held = ? WHERE {listed}",
                    (erased_at, bool(self._holds), *span),
                )

    def faults(self) -> Iterator[Fault]:
        rows = self._pending.execute("SELECT * FROM erased ORDER BY idx LIMIT ?", (MAX_FAULTS,))
        for index, event_id, expires_at, erased_at, held in rows:
            if expires_at is None or expires_at > (erased_at or self._now):
                keep = f"until {expires_at}" if expires_at else "for good"
                code, message = "erased_early", f"it was erased before its time: it is to be kept {keep}"
            elif held:
                code, message = "erased_under_hold", "it was erased while the log was under a legal hold"
            else:
                code, message = "erasure_unrecorded", "it was erased, and no record of its expiry follows"
            yield Fault(code, message, index + 1, event_id)

    def close(self) -> None:
        self._pending.close()
