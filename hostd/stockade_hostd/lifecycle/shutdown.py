"""Taking the host down without losing what was asked to last."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator
from contextlib import suppress

from stockade_hostd.host.admission import Admission
from stockade_hostd.lifecycle.controls import Controls
from stockade_hostd.lifecycle.stopper import Stopper
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import Sandbox
from stockade_protos.host.v1.host_pb2 import SaveSandboxesResponse
from stockade_services.errors import StockadeError
from stockade_services.events import system_caller
from stockade_services.tasks import Tasks

REASON = "host_shutdown"
_STAY_CLOSED_SECONDS = 60.0
_POLL_SECONDS = 0.05
# A gateway that has just started, or lost its connection, is listening again within this time.
_UNWATCHED_SECONDS = 3.0


class Shutdown:
    def __init__(
        self,
        stall_seconds: float,
        registry: Registry,
        admission: Admission,
        controls: Controls,
        stopper: Stopper,
        tasks: Tasks,
    ) -> None:
        self._stall_seconds = stall_seconds
        self._registry = registry
        self._admission = admission
        self._controls = controls
        self._stopper = stopper
        self._tasks = tasks

    async def save(self) -> AsyncGenerator[SaveSandboxesResponse, None]:
        """Only a gateway has the keys, so this makes each hibernation due and follows what happens."""
        self._admission.closed_until, reopen_at = math.inf, 0.0
        try:
            lasting = [
                s for s in self._registry.present() if s.record.deadlines.lasting and not s.record.ending
            ]
            failures = {sandbox: sandbox.failed_hibernations for sandbox in lasting}
            yield SaveSandboxesResponse(lasting=len(lasting))
            pausing = [self._tasks.spawn(self._make_due(sandbox), name="make-due") for sandbox in lasting]
            saved, last_work = 0, time.monotonic()
            while waiting := [s for s in lasting if not _gone(s) and s.failed_hibernations == failures[s]]:
                if not all(task.done() for task in pausing) or any(map(_at_work, waiting)):
                    last_work = time.monotonic()
                patience = self._stall_seconds if self._registry.watched else _UNWATCHED_SECONDS
                if time.monotonic() > last_work + patience:
                    break
                await asyncio.sleep(_POLL_SECONDS)
                if (count := sum(s.record.state == "hibernated" for s in lasting)) != saved:
                    saved, last_work = count, time.monotonic()
                    yield SaveSandboxesResponse(lasting=len(lasting), saved=saved)
            reopen_at = time.monotonic() + _STAY_CLOSED_SECONDS
        finally:
            self._admission.closed_until = reopen_at

    async def clear(self) -> dict[str, int]:
        """Leaves no machine. Says how many sandboxes keep their disks here, and how many were destroyed."""
        present = self._registry.present()
        kept = await asyncio.gather(*map(self._stop_or_destroy, present))
        return {"kept": sum(kept), "destroyed": sum(s.record.state == "destroyed" for s in present)}

    async def _make_due(self, sandbox: Sandbox) -> None:
        with suppress(StockadeError):  # It has stopped or ended meanwhile.
            async with self._controls.holding(sandbox.host_caller, sandbox.id):
                if sandbox.record.hibernation_due != "ttl_expired":
                    await self._controls.await_hibernation(sandbox, REASON)

    async def _stop_or_destroy(self, sandbox: Sandbox) -> bool:
        if sandbox.record.ending or not sandbox.record.deadlines.lasting:
            await self._stopper.destroy(system_caller("hostd"), sandbox.id, REASON)
            return False
        self._stopper.stop(sandbox, REASON)
        if sandbox.stopping:
            await sandbox.stopping
        return True


def _gone(sandbox: Sandbox) -> bool:
    """Its volumes are stored too."""
    return sandbox.record.ended and not sandbox.record.volumes


def _at_work(sandbox: Sandbox) -> bool:
    return sandbox.lock.locked() or bool(sandbox.ending and not sandbox.ending.done())
