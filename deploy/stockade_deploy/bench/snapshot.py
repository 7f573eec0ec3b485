"""How long a snapshot stops a guest that has written 16 MiB of memory, at two sizes of RAM."""

import statistics
from contextlib import ExitStack
from functools import partial

from stockade import Sandbox
from stockade_deploy.bench.figure import Bench, Figure, Series, Target, alternate
from stockade_deploy.bench.user import answer, recorded, running

_LARGE_MIB = 2048


def measure(bench: Bench) -> Figure:
    templates = ["base"]
    if not bench.quick:
        bench.progress(f"Building a template with {_LARGE_MIB} MiB")
        bench.client.templates.build("bench-large", dockerfile="FROM base\n", memory_mb=_LARGE_MIB)
        templates.append("bench-large")
    values: dict[str, object] = {}
    targets = []
    with ExitStack() as made:
        sandboxes = [made.enter_context(running(bench, template)) for template in templates]
        for sandbox in sandboxes:
            answer(sandbox, "head -c 16M /dev/urandom > /dev/shm/dirty")
        dirty: list[list[float]] = [[] for _ in sandboxes]
        steps = [partial(_snapshot, bench, *each) for each in zip(sandboxes, dirty, strict=True)]
        for sandbox, pauses, sizes in zip(sandboxes, alternate(bench.share(4), *steps), dirty, strict=True):
            ram = f"ram_{sandbox.info.memory_mb}_mib"
            values[f"{ram}_pause_ms"] = round(pauses.median, 1)
            values[ram] = {"pause_ms": pauses.summary(), "dirty_mib": round(statistics.median(sizes), 1)}
            targets.append(Target(f"{ram}_pause_ms", 100))
    return Figure(values, targets)


def _snapshot(bench: Bench, sandbox: Sandbox, dirty_mib: list[float], pauses: Series) -> None:
    """The pause is the host's own timing, from the record: from before the stop until after the resume."""
    snapshot = sandbox.snapshot()
    details = recorded(bench, snapshot.id, "snapshot.created")
    pauses.values.append(details["pause_ms"])
    dirty_mib.append(details["dirty_bytes"] / 2**20)
