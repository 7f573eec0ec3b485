"""The way in to a sandbox's guest, for every face."""

from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.principal import Principal
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.power import Power
from stockade_gateway.sandboxes.tables import SandboxRow, Status
from stockade_gateway.sandboxes.turns import Turns


class Access:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def reach(self, principal: Principal, sandbox_id: str) -> tuple[SandboxRow, Host]:
        """Check that it is the principal's, wake it if it hibernates, and say where it runs."""
        row = await self._gateway.use(Catalog).get(principal, sandbox_id)
        if row.status == Status.HIBERNATED or self._gateway.use(Turns).is_taken(sandbox_id):
            row = await self._gateway.use(Power).wake(principal, sandbox_id)
        return row, await self._gateway.use(Hosts).wait_for(row.host_id)
