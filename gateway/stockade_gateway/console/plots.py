"""Values over time, laid out for an SVG that is 100 wide and 100 high."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from stockade_gateway.console.formats import amount

LIMIT_IN_SIGHT = 5
"""A limit is drawn if it is within so many times the peak. A higher one would flatten the values."""


class Mark(NamedTuple):
    x: float
    y: float
    label: str


@dataclass(frozen=True)
class Plot:
    title: str
    points: Sequence[tuple[datetime, float]]
    """Oldest first, and at least two."""
    shown: Callable[[float], str] = amount
    limit: float | None = None
    step: timedelta | None = None
    """If each value stands for a stretch of time, and is drawn as a bar."""

    @cached_property
    def peak(self) -> float:
        return max(value for _, value in self.points)

    @cached_property
    def top(self) -> float:
        if self.limit and self.peak <= self.limit <= LIMIT_IN_SIGHT * self.peak:
            return self.limit
        return float(2 ** math.ceil(math.log2(max(self.peak, 2))))

    @property
    def limit_y(self) -> float | None:
        return self._y(self.limit) if self.limit and self.limit <= self.top else None

    @property
    def marks(self) -> list[Mark]:
        first = self.points[0][0]
        return [
            Mark(
                round(100 * ((at - first) / self._length), 2),
                self._y(value),
                f"{self._at(at)}: {self.shown(value)}",
            )
            for at, value in self.points
        ]

    @property
    def times(self) -> list[str]:
        return [self._at(self.points[0][0]), self._at(self.points[-1][0])]

    @cached_property
    def _length(self) -> timedelta:
        return self.points[-1][0] - self.points[0][0] + (self.step or timedelta(microseconds=1))

    def _y(self, value: float) -> float:
        return round(100 - 100 * value / self.top, 2)

    def _at(self, moment: datetime) -> str:
        whole_days = self.step and self.step >= timedelta(days=1)
        return f"{moment:%Y-%m-%d}" if whole_days else f"{moment:%Y-%m-%d %H:%M}"
