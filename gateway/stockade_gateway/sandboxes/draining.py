"""Moves sandboxes off draining hosts, by hibernating them and waking them elsewhere."""

import asyncio
from dataclasses import dataclass

from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.hosts.administration import DrainHost
from stockade_gateway.hosts.host import HostState
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.model import SandboxInfo, Status
from stockade_gateway.sandboxes.power import Power

AT_ONCE = 4


@dataclass
class Draining:
    _settings: GatewaySettings
    _orgs: Orgs
    _hosts: Hosts
    _catalog: Catalog
    _power: Power

    async def drain(self, job: DrainHost) -> float | None:
        """It goes on until the host is empty or open again."""
        await self._hosts.refresh()
        draining = any(
            host.id == job.host_id and host.state == HostState.DRAINING for host in self._hosts.all()
        )
        if not draining or not (rows := await self._catalog.alive(host_id=job.host_id)):
            return None
        # A build would lose the step that it is following, and ends soon by itself.
        movable = [
            row for row in rows if row.status in (Status.RUNNING, Status.PAUSED) and row.purpose != "build"
        ]
        room = asyncio.Semaphore(AT_ONCE)
        for outcome in await asyncio.gather(
            *(self._move(row, room) for row in movable), return_exceptions=True
        ):
            if outcome is not None:
                raise outcome
        return self._settings.sweep_seconds

    async def _move(self, row: SandboxInfo, room: asyncio.Semaphore) -> None:
        """One that was paused, or that no other host can take, stays hibernated until its next use."""
        async with room:
            system = await self._orgs.system(row.org_id)
            await self._power.hibernate(system, row.id, reason="host_drained", only_on=row.host_id)
            if row.status == Status.RUNNING and await self._hosts.open_to(row.org_id):
                await self._power.wake(system, row.id)
