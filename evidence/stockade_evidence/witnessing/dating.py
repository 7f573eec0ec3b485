"""How much of a log is fixed, and up to when, by checkpoints that others have dated."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import Entry, Json, format_time
from stockade_evidence.merkle import Frontier
from stockade_evidence.witnessing.policy import Policy


class Sighting(NamedTuple):
    """A witness saw the log at this size at this time."""

    size: int
    at: datetime


class Roots:
    """Shown every entry of a log, it finds the checkpoints that are not of that log."""

    def __init__(self, checkpoints: Iterable[Checkpoint]) -> None:
        self._wanted: dict[int, set[Checkpoint]] = defaultdict(set)
        for checkpoint in checkpoints:
            self._wanted[checkpoint.size].add(checkpoint)
        self._tree = Frontier()
        self.conflicting: list[Checkpoint] = []

    def see(self, entry: Entry) -> None:
        self._tree.append(entry.leaf)
        self.conflicting += (c for c in self._wanted.pop(self._tree.size, ()) if c.root != self._tree.root())

    def beyond(self) -> list[Checkpoint]:
        return [each for size, many in sorted(self._wanted.items()) if size for each in many]


class Dating:
    """The sightings must be of this log, by the policy's names. Show it the entries, and then ask `facts`.

    Witnesses need not have seen the same checkpoint: each vouches for all the entries under its own.
    """

    def __init__(self, policy: Policy, sightings: Mapping[str, list[Sighting]]) -> None:
        self._sightings = {name: sorted(seen) for name, seen in sightings.items() if seen}
        self.entries = policy.reached({name: seen[-1].size for name, seen in self._sightings.items()}) or 0
        self._until = policy.reached(
            {name: max(s.at for s in seen) for name, seen in sightings.items() if seen}
        )
        self._sizes: list[int] = []
        self._fixed_at: list[datetime] = []
        first: dict[str, datetime] = {}
        every = ((each, name) for name, seen in self._sightings.items() for each in seen)
        for (size, at), name in sorted(every, reverse=True):
            first[name] = min(at, first.get(name, at))
            if fixed_at := policy.reached(first, earliest=True):
                self._sizes.append(size)
                self._fixed_at.append(fixed_at)
        self._sizes.reverse()
        self._fixed_at.reverse()
        self._longest = timedelta()

    def see(self, index: int, recorded_at: str) -> None:
        recorded = datetime.fromisoformat(recorded_at)
        if index < self.entries:
            self._longest = max(self._longest, self._fixed_at[bisect_right(self._sizes, index)] - recorded)
        else:  # A log can have an old checkpoint dated again, which fixes nothing that it has stored since.
            self.no_later_than(recorded)

    def no_later_than(self, moment: datetime) -> None:
        self._until = self._until and min(self._until, moment)

    def facts(self) -> Json:
        fixed = self.entries and self._until
        return {
            "fixed_entries": self.entries,
            "fixed_until": format_time(fixed) if fixed else None,
            "longest_wait_seconds": round(self._longest.total_seconds()) if fixed else None,
            "witnesses": {
                name: format_time(max(each.at for each in seen)) for name, seen in self._sightings.items()
            },
        }
