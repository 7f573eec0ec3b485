"""Twenty creates at once, each to its first answer, over twenty bare VMMs started at once."""

import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from stockade_deploy.bench.bare import bare_vmm
from stockade_deploy.bench.figure import Bench, Figure, Series, Target, ratio
from stockade_deploy.bench.user import TTL_SECONDS, answer, create_to_first_answer
from stockade_deploy.bench.watching import settle


def measure(bench: Bench) -> Figure:
    count = 3 if bench.quick else 20
    ours, theirs = [], []
    with bare_vmm(bench) as bare:
        create_to_first_answer(bench, Series())
        bare.burst(1)
        for _ in range(1 if bench.quick else 2):
            settle(bench)
            ours.append(_burst(bench, count))
            settle(bench)
            theirs.append(bare.burst(count))
    stockade, baseline = _summary(ours), _summary(theirs)
    values = {
        "creates": count,
        "stockade_ms": stockade,
        "bare_ms": baseline,
        "last_ratio": ratio(stockade["last"], baseline["last"]),
        "median_over_last": ratio(stockade["median"], stockade["last"]),
    }
    return Figure(values, [Target("last_ratio", 1.15), Target("median_over_last", 0.6)])


def _burst(bench: Bench, count: int) -> list[float]:
    began: list[float] = []
    start = threading.Barrier(count, lambda: began.append(time.perf_counter()))

    def first_answer(_: int) -> float:
        start.wait()
        answer(made.enter_context(bench.client.sandboxes.create("base", ttl_seconds=TTL_SECONDS)))
        return (time.perf_counter() - began[0]) * 1000

    with ExitStack() as made, ThreadPoolExecutor(count) as threads:
        return list(threads.map(first_answer, range(count)))


def _summary(bursts: list[list[float]]) -> dict[str, float]:
    parts: dict[str, Callable[[list[float]], float]] = {
        "first": min,
        "median": statistics.median,
        "last": max,
    }
    return {name: round(statistics.mean(map(part, bursts)), 1) for name, part in parts.items()}
