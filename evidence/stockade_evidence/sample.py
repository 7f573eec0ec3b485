"""A sample that anyone can draw again: the executions whose hashes under the seed are the lowest."""

import heapq
from datetime import datetime
from hashlib import sha256

from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import Json, format_time
from stockade_evidence.trace import CREATED

FORMAT = "stockade-sample/1"
MAX_COUNT = 1000
MAX_SEED_CHARACTERS = 1000


def rank(origin: str, seed: str, index: int) -> int:
    return int.from_bytes(sha256(f"{origin}\n{seed}\n{index}\n".encode(errors="replace")).digest())


def member(index: int, event: Json) -> Json:
    return {
        "sandbox_id": event["resource"]["id"],
        "event_id": event["event_id"],
        "index": index,
        "occurred_at": event["occurred_at"],
        "actor": event["actor"],
        "image": event.get("image"),
    }


def check_request(count: int, seed: str) -> None:
    if not 0 < count <= MAX_COUNT:
        raise ValueError(f"a sample has 1 to {MAX_COUNT} executions")
    if not 0 < len(seed) <= MAX_SEED_CHARACTERS:
        raise ValueError(f"a seed has 1 to {MAX_SEED_CHARACTERS} characters")


class Draw:
    """Offer it a log's events in order. The population is each `sandbox.created` of the window."""

    def __init__(self, checkpoint: str, start: datetime, end: datetime, count: int, seed: str) -> None:
        check_request(count, seed)
        if start >= end:
            raise ValueError("the window must start before it ends")
        self._note = checkpoint
        self._pinned = Checkpoint.of(checkpoint)
        self._start, self._end = format_time(start), format_time(end)
        self._count = count
        self._seed = seed
        self._population = 0
        self._members = sha256()
        self._lowest: list[tuple[int, int, Json]] = []

    def offer(self, index: int, event: Json) -> None:
        if event.get("event") != CREATED or index >= self._pinned.size:
            return
        if not self._start <= event["occurred_at"] < self._end:
            return
        self._population += 1
        self._members.update(b"%d\n" % index)
        add = heapq.heappush if len(self._lowest) < self._count else heapq.heappushpop
        add(self._lowest, (-rank(self._pinned.origin, self._seed, index), index, event))

    def document(self) -> Json:
        return {
            "format": FORMAT,
            "checkpoint": self._note,
            "from": self._start,
            "to": self._end,
            "seed": self._seed,
            "population": self._population,
            "population_sha256": self._members.hexdigest(),
            "sample": [member(index, event) for _, index, event in sorted(self._lowest, reverse=True)],
        }
