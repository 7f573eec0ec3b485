"""Runs the checks, and records the result in the home and in the audit log."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import BaseModel

from stockade import Client
from stockade_deploy.bench.machine import describe
from stockade_deploy.errors import DeployError
from stockade_deploy.install import Install
from stockade_deploy.selftest import guests, jail, network
from stockade_deploy.selftest.subject import Failed, Subject
from stockade_services.config import ServiceSettings
from stockade_services.events import new_event, system_caller
from stockade_services.home import Home
from stockade_services.outbox import Outbox

CHECKS: dict[str, Callable[[Subject], str]] = {
    "create": guests.create,
    "exec": guests.execute,
    "kernel": guests.own_kernel,
    "jail": jail.confinement,
    "egress": network.denied_egress,
    "host-path": network.no_path_to_host,
    "guest-path": network.no_path_to_guest,
    "pause": guests.pause,
    "fork": guests.fork,
    "hibernate": guests.hibernate,
    "volume": guests.volume,
    "two-vcpus": guests.two_vcpus,
}
_SILENCE_SECONDS = 900


class Outcome(BaseModel):
    check: str
    passed: bool
    seconds: float
    detail: str


class Report(BaseModel):
    format: Literal[1] = 1
    result: Literal["passed", "failed", "partial"]
    """`partial`: nothing failed, but some checks were not asked for."""
    at: datetime
    machine: dict[str, object]
    checks: list[Outcome]


class _Recorder(ServiceSettings):
    service: ClassVar[str] = "selftest"


def run(install: Install, show: Callable[[Outcome], None], only: Sequence[str] = ()) -> tuple[Report, Path]:
    """Returns the report, and the file that holds it."""
    if unknown := set(only) - set(CHECKS):
        raise DeployError(f"There is no check {min(unknown)!r}. They are: {', '.join(CHECKS)}.")
    if (host := install.host()) is None:
        raise DeployError(f"Stockade is not running in {install.home.path}. Run: sudo stockade up --detach")
    began, access, outcomes = datetime.now(UTC), install.access, []

    def attempt(name: str, check: Callable[[Subject], str]) -> None:
        outcomes.append(_attempt(name, check, subject))
        show(outcomes[-1])

    with (
        Client(access.url, access.api_key, timeout=_SILENCE_SECONDS) as client,
        Subject(install.home, client, host.boundary) as subject,
    ):
        for name, check in CHECKS.items():
            if not only or name in only:
                attempt(name, check)
        attempt("delete", _delete)
    whole: Literal["passed", "partial"] = "partial" if only and set(only) != set(CHECKS) else "passed"
    report = Report(
        result=whole if all(outcome.passed for outcome in outcomes) else "failed",
        at=began,
        machine=describe(install.home),
        checks=outcomes,
    )
    return report, _record(install.home, host.id, report)


def _attempt(name: str, check: Callable[[Subject], str], subject: Subject) -> Outcome:
    began = time.monotonic()
    try:
        passed, detail = True, check(subject)
    except Failed as failure:
        passed, detail = False, str(failure)
    except Exception as error:  # Whatever kept a check from its end, it has not passed.
        passed, detail = False, f"{type(error).__name__}: {error}"[:1000]
    return Outcome(check=name, passed=passed, seconds=round(time.monotonic() - began, 3), detail=detail)


def _delete(subject: Subject) -> str:
    subject.close()
    if left := [sandbox.id for sandbox in subject.made if subject.cgroup(sandbox).pids()]:
        raise Failed(f"These were deleted, and still have a process: {', '.join(left)}.")
    return f"All that was made is deleted, and no process is left of its {len(subject.made)} sandboxes."


def _record(home: Home, host_id: str, report: Report) -> Path:
    path = home.state(_Recorder.service) / f"{report.at:%Y%m%dT%H%M%S.%fZ}.json"
    with path.open("x") as file:
        print(report.model_dump_json(indent=2), file=file, flush=True)
        os.fsync(file.fileno())
    # The log gets no check's text, which may quote a guest.
    checks = [outcome.model_dump(exclude={"detail"}) for outcome in report.checks]
    failed = report.result == "failed"
    event = new_event(
        "selftest.finished",
        system_caller(_Recorder.service),
        action="host.selftest",
        resource=("host", host_id),
        status="failed" if failed else "completed",
        reason="check_failed" if failed else "",
        details={"result": report.result, "checks": checks, **report.machine},
    )

    async def post() -> None:
        async with Outbox.open(_Recorder.load(home)) as outbox:
            await outbox.post(event)

    asyncio.run(post())
    return path
