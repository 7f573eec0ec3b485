"""Enforcing deadlines, by this host's clock and with no other service's help."""

import math
import time

from stockade_hostd.lifecycle.controls import Controls
from stockade_hostd.lifecycle.stopper import Stopper
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import Sandbox
from stockade_services.tasks import Tasks

TICK_SECONDS = 0.1
# The clock can be set.
_LONGEST_WAIT_SECONDS = 2.0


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
        """Waits until a deadline may have passed, and acts on those that have."""
        await self._registry.occupied()
        nearest = min(_LONGEST_WAIT_SECONDS, *map(_seconds_left, self._registry.present()))
        if nearest > 0:
            await self._registry.changed(nearest)
        for sandbox in self._registry.present():
            reason = overdue(sandbox)
            if reason is None:
                continue
            deadlines, due = sandbox.record.deadlines, sandbox.record.hibernation_due
            if not (deadlines.hibernate_on_idle if reason == "idle" else deadlines.hibernate_on_expiry):
                self._stopper.begin(sandbox, sandbox.host_caller, reason)
            elif reason == "ttl_expired" and time.time() > (deadlines.expires_at or 0) + self._grace:
                # A hibernation that is under way has paused it, and may finish.
                if not sandbox.hibernating:
                    self._stopper.stop(sandbox, reason)
            elif sandbox.live and due not in (reason, "host_shutdown") and sandbox.id not in self._stopping:
                self._stopping.add(sandbox.id)
                self._tasks.spawn(self._stop(sandbox), name="await-hibernation")

    async def _stop(self, sandbox: Sandbox) -> None:
        try:
            async with sandbox.lock:
                if sandbox.live and (reason := overdue(sandbox)):
                    await self._controls.await_hibernation(sandbox, reason)
        finally:
            self._stopping.discard(sandbox.id)


def _seconds_left(sandbox: Sandbox) -> float:
    """At least, unless its record changes. Using a sandbox only puts its idle deadline off."""
    deadlines, now = sandbox.record.deadlines, time.time()
    left = math.inf if deadlines.expires_at is None else deadlines.expires_at - now
    return min(left, sandbox.last_used + deadlines.idle_ms / 1000 - now) if deadlines.idle_ms else left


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
