"""A create beside 100 idle sandboxes, over one on the empty host, and the daemons' memory meanwhile."""

from contextlib import ExitStack

import psutil

from stockade_deploy.bench.figure import Bench, Figure, Series, Target, ratio
from stockade_deploy.bench.user import create_to_first_answer, running
from stockade_deploy.bench.watching import daemon_memory_mib


def measure(bench: Bench) -> Figure:
    count, empty, crowded = 2 if bench.quick else 100, Series(), Series()

    def creates(series: Series, rounds: int) -> None:
        for _ in range(rounds):
            create_to_first_answer(bench, series)

    # A crowd cannot come and go for each round, so the empty host is measured before it and after it.
    creates(Series(), 1)
    creates(empty, bench.share(4))
    free = psutil.virtual_memory().available
    with ExitStack() as crowd:
        for number in range(count):
            bench.progress(f"Starting idle sandbox {number + 1} of {count}")
            crowd.enter_context(running(bench))
        idle_percent = psutil.cpu_percent(0.2 if bench.quick else 3)
        each = (free - psutil.virtual_memory().available) / count / 2**20
        creates(crowded, bench.share(2))
        daemons = daemon_memory_mib(bench)
    creates(empty, bench.share(4))
    values = {
        "sandboxes": count,
        "crowded_ms": crowded.summary(),
        "empty_ms": empty.summary(),
        "ratio": ratio(crowded.median, empty.median),
        "idle_cpu_percent": idle_percent,
        "host_memory_each_mib": round(each, 1),
        "daemon_mib": daemons,
        "largest_daemon_mib": max(daemons.values()),
    }
    return Figure(values, [Target("ratio", 1.3), Target("largest_daemon_mib", 150)])
