"""Finds the events that a producer numbered but the log lacks."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Gap:
    producer: str
    first: int
    last: int
    index: int
    """Where in the log the first later event of this producer stands."""
    event_id: str

    def __str__(self) -> str:
        numbers = f"event {self.first}" if self.first == self.last else f"events {self.first} to {self.last}"
        return f"the log lacks {numbers} of the producer {self.producer}"


@dataclass
class _Producer:
    highest: int = 0
    resumed: int = 0
    gaps: list[Gap] = field(default_factory=list)


class Sequences:
    """Feed it every header of a log in order. An event that arrives late closes its gap."""

    def __init__(self) -> None:
        self._producers: dict[str, _Producer] = {}

    def resume(self, producer: str, sequence: int) -> None:
        """For a reader that starts within a log: the producer had reached this number before."""
        state = self._producers.setdefault(producer, _Producer())
        state.highest = state.resumed = max(state.highest, sequence)

    def add(self, producer: str, sequence: int, index: int, event_id: str) -> bool:
        """False if the number was used before."""
        state = self._producers.get(producer) or self._producers.setdefault(producer, _Producer())
        if sequence > state.highest:
            if sequence > state.highest + 1:
                state.gaps.append(Gap(producer, state.highest + 1, sequence - 1, index, event_id))
            state.highest = sequence
            return True
        for at, gap in enumerate(state.gaps):
            if gap.first <= sequence <= gap.last:
                halves = ((gap.first, sequence - 1), (sequence + 1, gap.last))
                state.gaps[at : at + 1] = [
                    Gap(producer, a, b, gap.index, gap.event_id) for a, b in halves if a <= b
                ]
                return True
        return sequence < state.resumed  # It may close a gap that was not seen.

    def gaps(self) -> list[Gap]:
        return sorted((gap for p in self._producers.values() for gap in p.gaps), key=lambda g: g.index)

    def __len__(self) -> int:
        return len(self._producers)
