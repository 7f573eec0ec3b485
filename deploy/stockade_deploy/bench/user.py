"""What a user does through the SDK, as the figures share it."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from stockade import Sandbox
from stockade_deploy.bench.bare import COMMAND
from stockade_deploy.bench.figure import Bench, Series
from stockade_deploy.errors import DeployError

TTL_SECONDS = 3600
_RECORD_SECONDS = 60


class Stages:
    """The stages of several starts, as the host timed them."""

    def __init__(self) -> None:
        self._times: defaultdict[str, list[float]] = defaultdict(list)
        # By sandbox: when it was asked for, and how long its guest had run when it was ready.
        self._starts: dict[str, tuple[float, float]] = {}

    def add(self, sandbox: Sandbox, **more: float) -> None:
        for stage, milliseconds in {**(sandbox.info.timings_ms or {}), **more}.items():
            self._times[stage].append(milliseconds)

    def asked(self, sandbox: Sandbox, at: float) -> None:
        self._starts[sandbox.id] = at, (sandbox.info.timings_ms or {})["prepare"]

    def to_first_instruction(self, bench: Bench) -> float:
        """The median, from the SDK's call until the VMM said that the guest runs. Both share one clock."""
        times = []
        for sandbox_id, (asked, running_ms) in self._starts.items():
            ready = datetime.fromisoformat(_event(bench, sandbox_id, "sandbox.ready")["occurred_at"])
            times.append((ready.timestamp() - asked) * 1000 - running_ms)
        return round(statistics.median(times), 1)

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
    call, command, asked = Series(), Series(), time.time()
    with series.timing():
        with call.timing():
            sandbox = bench.client.sandboxes.create("base")
        with command.timing():
            answer(sandbox)
    sandbox.delete()
    if stages:
        stages.add(sandbox, create_call=call.median, first_command=command.median)
        stages.asked(sandbox, asked)


def recorded(bench: Bench, resource: str, event: str) -> dict[str, Any]:
    """The details of an event, once it has reached the log."""
    return dict(_event(bench, resource, event)["details"])


def _event(bench: Bench, resource: str, event: str) -> dict[str, Any]:
    deadline = time.monotonic() + _RECORD_SECONDS
    while not (found := list(bench.client.audit.events(resource=resource, event=event))):
        if time.monotonic() > deadline:
            raise DeployError(f"No {event} event reached the log. See `stockade logs`.")
        time.sleep(0.05)
    return dict(found[-1])
