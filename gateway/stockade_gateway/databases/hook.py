"""Grants' part in a sandbox's start and end."""

from sqlalchemy import select

from stockade_gateway.databases.grants import Grants
from stockade_gateway.databases.relays import APP_LABEL, APP_PURPOSE, Relays
from stockade_gateway.databases.tables import GrantRow
from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.registry import Host
from stockade_gateway.sandboxes.hooks import Launch, SandboxHook
from stockade_gateway.sandboxes.tables import SandboxRow


class GrantHook(SandboxHook):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def started(self, launch: Launch, host: Host) -> None:
        """An app connects as it starts, so its relays must listen before that."""
        if launch.spec.purpose != APP_PURPOSE or launch.origin == "wake":
            return
        app = {"org_id": launch.principal.org_id, "grantee_id": launch.spec.metadata.get(APP_LABEL, "")}
        async with self._gateway.read() as session:
            grants = (await session.scalars(select(GrantRow).filter_by(**app))).all()
        for grant in grants:
            await self._gateway.use(Relays).install(launch.principal, host, launch.sandbox_id, grant.port)

    async def ended(self, sandbox: SandboxRow) -> None:
        await self._gateway.use(Grants).forget(sandbox.id)
