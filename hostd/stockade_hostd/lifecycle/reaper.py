"""Enforcing deadlines, by this host's clock and with no other service's help."""

import time

from stockade_hostd.lifecycle.controls import Controls
from stockade_hostd.lifecycle.stopper import Stopper
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import Sandbox
from stockade_services.tasks import Tasks

TICK_SECONDS = 0.1


class Reaper:
    def __init__(
        self, grace_seconds: float, registry: Registry, controls: Controls, stopper: Stopper, tasks: Tasks
    ) -> None:
        self._grace = grace_seconds
        self._registry = registry
        self._controls = controls
        self._stopper = stopper
        self._tasks = tasks
        self._stopping: set[str] = set()

    async def tick(self) -> None:
        for sandbox in self._registry.present():
            reason = overdue(sandbox)
            if reason is None:
                continue
            if not self._may_hibernate(sandbox, reason):
                self._stopper.begin(sandbox, sandbox.host_caller, reason)
            elif (
                sandbox.live and sandbox.record.hibernation_due != reason and sandbox.id not in self._stopping
            ):
                self._stopping.add(sandbox.id)
                self._tasks.spawn(self._stop(sandbox), name="await-hibernation")

    def _may_hibernate(self, sandbox: Sandbox, reason: str) -> bool:
        deadlines = sandbox.record.deadlines
        if reason == "idle":
            return deadlines.hibernate_on_idle
        return deadlines.hibernate_on_expiry and time.time() < (deadlines.expires_at or 0) + self._grace

    async def _stop(self, sandbox: Sandbox) -> None:
        try:
            async with sandbox.lock:
                if sandbox.live and (reason := overdue(sandbox)):
                    await self._controls.await_hibernation(sandbox, reason)
        finally:
            self._stopping.discard(sandbox.id)


def overdue(sandbox: Sandbox) -> str | None:
    """The deadline that it has passed, if any."""
    deadlines, now = sandbox.record.deadlines, time.time()
    if sandbox.record.ending:
        return None
    if deadlines.expires_at is not None and now >= deadlines.expires_at:
        return "ttl_expired"
    unused = sandbox.live and not sandbox.users
    if deadlines.idle_ms and unused and now >= sandbox.last_used + deadlines.idle_ms / 1000:
        return "idle"
    return None
