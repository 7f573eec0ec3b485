"""What a user does through the SDK, as the figures share it."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil

from stockade import Sandbox
from stockade_deploy.bench.bare import COMMAND
from stockade_deploy.bench.figure import Bench, Series
from stockade_deploy.daemon import DAEMONS, Daemon
from stockade_deploy.errors import DeployError

TTL_SECONDS = 3600
_RECORD_SECONDS = 60


class Stages:
    """The stages of several starts, as the host timed them."""

    def __init__(self) -> None:
        self._times: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, sandbox: Sandbox, **more: float) -> None:
        for stage, milliseconds in {**(sandbox.info.timings_ms or {}), **more}.items():
            self._times[stage].append(milliseconds)

    def medians(self) -> dict[str, float]:
        return {stage: round(statistics.median(times), 1) for stage, times in self._times.items()}


def answer(sandbox: Sandbox, command: str = COMMAND) -> None:
    if status := sandbox.exec(command).exit_code:
        raise DeployError(f"The bench's command {command!r} exited with {status}.")


@contextmanager
def running(bench: Bench, template: str = "base") -> Iterator[Sandbox]:
    with bench.client.sandboxes.create(template, ttl_seconds=TTL_SECONDS) as sandbox:
        answer(sandbox)
        yield sandbox


def create_to_first_answer(bench: Bench, series: Series, stages: Stages | None = None) -> None:
    call, command = Series(), Series()
    with series.timing():
        with call.timing():
            sandbox = bench.client.sandboxes.create("base")
        with command.timing():
            answer(sandbox)
    sandbox.delete()
    if stages:
        stages.add(sandbox, create_call=call.median, first_command=command.median)


def daemon_memory_mib(bench: Bench) -> dict[str, float]:
    """The resident memory of each daemon of this home."""
    pids = {name: Daemon(bench.home, name).pid for name in DAEMONS}
    return {
        name: round(psutil.Process(pid).memory_info().rss / 2**20, 1) for name, pid in pids.items() if pid
    }


def recorded(bench: Bench, resource: str, event: str) -> dict[str, Any]:
    """The details of an event, once it has reached the log."""
    deadline = time.monotonic() + _RECORD_SECONDS
    while not (found := list(bench.client.audit.events(resource=resource, event=event))):
        if time.monotonic() > deadline:
            raise DeployError(f"No {event} event reached the log. See `stockade logs`.")
        time.sleep(0.05)
    return dict(found[-1]["details"])
