"""Moves sandboxes off draining hosts, by hibernating them and waking them elsewhere."""

import asyncio

from sqlalchemy import select

from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.hosts.tables import HostState
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.power import Power
from stockade_gateway.sandboxes.tables import SandboxRow, Status
from stockade_services.errors import StockadeError
from stockade_services.logs import get_logger

AT_ONCE = 4
log = get_logger()


async def drain(gateway: Gateway) -> None:
    hosts = [
        host.id for host in gateway.use(Hosts).all() if host.connected and host.state == HostState.DRAINING
    ]
    if not hosts:
        return
    # A build would lose the step that it is following, and ends soon by itself.
    movable = select(SandboxRow).where(
        SandboxRow.status.in_((Status.RUNNING, Status.PAUSED)),
        SandboxRow.host_id.in_(hosts),
        SandboxRow.purpose != "build",
    )
    async with gateway.read() as session:
        rows = (await session.scalars(movable)).all()
    room = asyncio.Semaphore(AT_ONCE)
    await asyncio.gather(*(_move(gateway, row, room) for row in rows))


async def _move(gateway: Gateway, row: SandboxRow, room: asyncio.Semaphore) -> None:
    """One that was paused, or that no other host can take, stays hibernated until its next use."""
    power = gateway.use(Power)
    async with room:
        try:
            system = await gateway.use(Orgs).system(row.org_id)
            await power.hibernate(system, row.id, reason="host_drained", only_on=row.host_id)
            if row.status == Status.RUNNING and await gateway.use(Hosts).open_to(row.org_id):
                await power.wake(system, row.id)
        except StockadeError as error:
            log.warning("a sandbox was not moved", sandbox=row.id, code=error.code)
