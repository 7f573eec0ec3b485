"""What a measurement is given, and what it gives back."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from stockade import Client
from stockade_deploy.access import read_access
from stockade_services.home import Home
from stockade_services.ids import new_id

_CALL_SECONDS = 600
_MOST_SANDBOXES = 200


@dataclass(frozen=True)
class Target:
    """A bound on one of a figure's values, which is named by its key."""

    key: str
    at_most: float | None = None
    at_least: float | None = None

    def met_by(self, value: object) -> bool:
        """A value that was not measured meets no target."""
        if not isinstance(value, int | float):
            return False
        return (self.at_most is None or value <= self.at_most) and (
            self.at_least is None or value >= self.at_least
        )


@dataclass(frozen=True)
class Figure:
    # JSON values. A key ends in its unit, such as `added_ms`.
    values: Mapping[str, object]
    targets: Sequence[Target] = ()

    def document(self) -> dict[str, object]:
        targets = [
            {
                "value": t.key,
                "at_most": t.at_most,
                "at_least": t.at_least,
                "met": t.met_by(self.values.get(t.key)),
            }
            for t in self.targets
        ]
        return {**self.values, "targets": targets}


@dataclass
class Bench:
    home: Home
    # How often a quick measurement is repeated. Slow ones take a share of this.
    rounds: int = 30
    # Shrinks every size, to check that the measurements work. The results then say nothing of the targets.
    quick: bool = False
    # A PostgreSQL on which a figure may make and drop databases of its own.
    postgres_url: str | None = None
    progress: Callable[[str], None] = lambda _: None
    resources: ExitStack = field(default_factory=ExitStack)

    @cached_property
    def operator(self) -> Client:
        access = read_access(self.home)
        return self.resources.enter_context(Client(access.url, access.operator_key, timeout=_CALL_SECONDS))

    @cached_property
    def client(self) -> Client:
        """The SDK, in an org that is made for this run and terminated, with all that it holds, afterwards."""
        org = self.operator.orgs.create(new_id("bench-"), max_sandboxes=_MOST_SANDBOXES, max_ttl_seconds=3600)
        self.resources.callback(self.operator.deletions.terminate_org, org.id)
        return self.resources.enter_context(
            Client(read_access(self.home).url, org.api_key, timeout=_CALL_SECONDS)
        )

    def share(self, divisor: int) -> int:
        return max(1 if self.quick else 3, self.rounds // divisor)


class Series:
    """Repeated measurements of one thing, in milliseconds."""

    def __init__(self) -> None:
        self.values: list[float] = []

    @contextmanager
    def timing(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.values.append((time.perf_counter() - start) * 1000)

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def percentile(self, percent: int) -> float:
        """By nearest rank, so with under 100 values the 99th is the worst."""
        return sorted(self.values)[math.ceil(len(self.values) * percent / 100) - 1]

    def summary(self) -> dict[str, float]:
        tails = {f"p{percent}": round(self.percentile(percent), 1) for percent in (90, 99)}
        return {"p50": round(self.median, 1), **tails, "n": len(self.values)}


def alternate(rounds: int, *steps: Callable[[Series], object]) -> list[Series]:
    """Runs the steps in turn, so that a change in load falls on all alike. A first round warms up."""
    for step in steps:
        step(Series())
    series = [Series() for _ in steps]
    for _ in range(rounds):
        for step, own in zip(steps, series, strict=True):
            step(own)
    return series


def ratio(measured: float, baseline: float) -> float:
    return round(measured / baseline, 3)
