"""The daemons' processor time: for a create, a command and a delete; for one command; and when idle.

Nothing is subtracted, so the first two include what the daemons would have used idle meanwhile.
"""

import time
from collections.abc import Callable

from stockade_deploy.bench.figure import Bench, Figure, Series, Target
from stockade_deploy.bench.user import answer, create_to_first_answer, running
from stockade_deploy.bench.watching import daemon_cpu_ms, daemon_memory_mib, settle


def measure(bench: Bench) -> Figure:
    def cost(count: int, step: Callable[[], object]) -> dict[str, float]:
        """Of one step, with the work that follows it, such as delivering events and preparing machines."""
        settle(bench)
        before = daemon_cpu_ms(bench)
        for _ in range(count):
            step()
        settle(bench)
        return _each(before, daemon_cpu_ms(bench), count)

    create_to_first_answer(bench, Series())
    lifecycle = cost(bench.rounds, lambda: create_to_first_answer(bench, Series()))
    with running(bench) as sandbox:
        command = cost(bench.rounds * 5, lambda: answer(sandbox))
    settle(bench)
    before, began = daemon_cpu_ms(bench), time.monotonic()
    time.sleep(0.5 if bench.quick else 15)
    idle = _each(before, daemon_cpu_ms(bench), time.monotonic() - began)
    values = {
        "lifecycle_ms": round(sum(lifecycle.values()), 1),
        "lifecycle_by_daemon_ms": lifecycle,
        "command_ms": round(sum(command.values()), 1),
        "command_by_daemon_ms": command,
        "idle_ms_a_second": round(sum(idle.values()), 1),
        "idle_by_daemon_ms_a_second": idle,
        "gateway_mib": daemon_memory_mib(bench)["gateway"],
    }
    targets = {"lifecycle_ms": 67, "command_ms": 7.7, "idle_ms_a_second": 5, "gateway_mib": 150}
    return Figure(values, [Target(*target) for target in targets.items()])


def _each(before: dict[str, float], after: dict[str, float], count: float) -> dict[str, float]:
    return {name: round((after[name] - before[name]) / count, 2) for name in before}
