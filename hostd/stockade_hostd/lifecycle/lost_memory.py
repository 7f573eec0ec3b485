"""Ending guests whose memory can no longer be read.

An emulated guest's VMM dies when it touches such a page. Under KVM the fault is only tried again, for ever.
"""

from contextlib import suppress
from dataclasses import dataclass

from stockade_hostd.host import workspaces
from stockade_hostd.lifecycle.stopper import Stopper
from stockade_hostd.peers import Snapshotd
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import Sandbox
from stockade_hostd.steps import in_thread
from stockade_hostd.vmm import pages
from stockade_protos.snapshot.v1.store_pb2 import StatusRequest
from stockade_services.errors import StockadeError

CHECK_SECONDS = 3.0


@dataclass
class LostMemory:
    _registry: Registry
    _store: Snapshotd
    _stopper: Stopper

    async def check(self) -> None:
        await self._registry.occupied()
        served = [one for one in self._registry.present() if one.record.holds_bundles and _runs(one)]
        if not served:
            return
        faults: dict[str, str] = {}
        with suppress(StockadeError):  # The page server outlives snapshotd, so its silence proves nothing.
            status = await self._store.Status(StatusRequest(), timeout=CHECK_SECONDS)
            for bundle in status.served:
                faults |= {holder: faults.get(holder) or bundle.fault for holder in bundle.holders}
        for sandbox in served:
            fault = faults.get(workspaces.holder(sandbox.workspace))
            if fault is None and _runs(sandbox):
                lost = await in_thread(pages.maps_a_dead_server, sandbox.machine.pid)
            else:
                lost = bool(fault)
            if lost and _runs(sandbox):
                self._stopper.died(sandbox)


def _runs(sandbox: Sandbox) -> bool:
    return sandbox.live and sandbox.has_machine
