"""What the daemons of the install use, as the kernel counts it."""

import time
from contextlib import suppress

import psutil

from stockade_deploy.bench.figure import Bench
from stockade_deploy.daemon import DAEMONS, Daemon

_QUIET_SECONDS, _QUIET_MS, _MOST_WAITS = 0.3, 20, 20


def daemon_memory_mib(bench: Bench) -> dict[str, float]:
    """The resident memory of each daemon's first process."""
    return {name: round(process.memory_info().rss / 2**20, 1) for name, process in _daemons(bench).items()}


def daemon_cpu_ms(bench: Bench) -> dict[str, float]:
    """So far, with each daemon's children, such as netd's `nft`. hostd's are the VMMs, and are left out."""
    return {
        name: _own_cpu_ms(process.pid) if name == "hostd" else _family_cpu_ms(process)
        for name, process in _daemons(bench).items()
    }


def settle(bench: Bench) -> None:
    """Waits out the work that follows a create or a delete, which would slow whatever is timed next."""
    used = sum(daemon_cpu_ms(bench).values())
    for _ in range(1 if bench.quick else _MOST_WAITS):
        time.sleep(_QUIET_SECONDS)
        before, used = used, sum(daemon_cpu_ms(bench).values())
        if used - before < _QUIET_MS:
            return


def _daemons(bench: Bench) -> dict[str, psutil.Process]:
    return {name: psutil.Process(pid) for name in DAEMONS if (pid := Daemon(bench.home, name).pid)}


def _family_cpu_ms(parent: psutil.Process) -> float:
    total = 0.0
    for process in (parent, *parent.children(recursive=True)):
        with suppress(psutil.NoSuchProcess, OSError):
            times = process.cpu_times()
            total += _own_cpu_ms(process.pid) + (times.children_user + times.children_system) * 1000
    return total


def _own_cpu_ms(pid: int) -> float:
    """By the clock that clock_getcpuclockid(3) names. /proc counts only in steps of 10 ms."""
    return time.clock_gettime(~pid << 3 | 2) * 1000
