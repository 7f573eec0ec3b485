"""Keeping the host's disk from filling, at the cost of the guest that fills it and of no other.

A guest is paused when the space above the reserve falls below a quarter of what it has lately written.
So a fast writer stops while there is still room for everybody else, and a slow one only at the reserve.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from stockade_hostd.copies.volumes import Volumes
from stockade_hostd.host import workspaces
from stockade_hostd.host.admission import Admission
from stockade_hostd.lifecycle.controls import Controls
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import Sandbox
from stockade_services.errors import StockadeError
from stockade_services.tasks import Tasks

TICK_SECONDS = 0.05
_SCAN_SECONDS = 2.0
_HALF_LIFE_SECONDS = 300.0
_MOST_HEADROOM_BYTES = 2 << 30
# So that a guest is not resumed only to be paused again.
_MARGIN_BYTES = 64 << 20


@dataclass
class _Usage:
    sizes: dict[str, int]
    recent_growth: float = 0

    @property
    def headroom(self) -> float:
        """What it must leave to the others."""
        return min(self.recent_growth / 4, _MOST_HEADROOM_BYTES)


class DiskReserve:
    def __init__(
        self, registry: Registry, admission: Admission, volumes: Volumes, controls: Controls, tasks: Tasks
    ) -> None:
        self._registry = registry
        self._admission = admission
        self._volumes = volumes
        self._controls = controls
        self._tasks = tasks
        self._usage: WeakKeyDictionary[Sandbox, _Usage] = WeakKeyDictionary()
        self._scanned_at, self._available = time.monotonic(), 0

    async def tick(self) -> None:
        """Looking at every guest's disks is the costly part, so it waits until the free space has moved."""
        await self._registry.occupied()
        available, elapsed = self._admission.available_disk_bytes(), time.monotonic() - self._scanned_at
        if elapsed < _SCAN_SECONDS and abs(self._available - available) <= max(0, available) // 64:
            return
        self._scanned_at, self._available = time.monotonic(), available
        for sandbox in self._registry.present():
            if sandbox.live:
                self._judge(sandbox, available, elapsed)

    def _judge(self, sandbox: Sandbox, available: int, elapsed: float) -> None:
        record, sizes = sandbox.record, self._sizes(sandbox)
        usage = self._usage.setdefault(sandbox, _Usage(sizes))
        # A volume that has just been attached was copied by the host, not written by the guest.
        growth = sum(max(0, size - usage.sizes.get(name, size)) for name, size in sizes.items())
        usage.sizes = sizes
        if record.out_of_disk:
            if available > 2 * usage.headroom + _MARGIN_BYTES and not sandbox.lock.locked():
                self._tasks.spawn(self._resume(sandbox), name="resume-writer")
            return
        usage.recent_growth = usage.recent_growth * 0.5 ** (elapsed / _HALF_LIFE_SECONDS) + growth
        if growth and available < usage.headroom and record.state == "running":
            # At once, with no lock and no flush: the guest could make either take long.
            record.state, record.out_of_disk = "paused", True
            self._tasks.spawn(self._pause(sandbox), name="pause-writer")

    def _sizes(self, sandbox: Sandbox) -> dict[str, int]:
        paths = {volume.id: self._volumes.path(sandbox, volume.id) for volume in sandbox.record.volumes}
        sizes = {}
        for name, path in {"": workspaces.scratch(sandbox.workspace), **paths}.items():
            with suppress(FileNotFoundError):
                sizes[name] = path.stat().st_blocks * 512
        return sizes

    async def _pause(self, sandbox: Sandbox) -> None:
        with suppress(StockadeError):  # Its VMM has gone.
            machine, guest = sandbox.machine, sandbox.guest
            await machine.pause()
            sandbox.require_live()
            event = sandbox.event(
                "sandbox.paused", sandbox.host_caller, action="sandbox.pause", reason="disk_full"
            )
            sandbox.attach(machine)
            await self._registry.commit(sandbox, event)
            await guest.close()  # Calls that are under way fail, where they would wait without end.

    async def _resume(self, sandbox: Sandbox) -> None:
        async with sandbox.lock:
            if sandbox.live and sandbox.record.out_of_disk:
                sandbox.record.out_of_disk = False
                if sandbox.record.hibernation_due:
                    await self._registry.commit(sandbox)
                else:
                    await self._controls.resume(sandbox, sandbox.host_caller)
