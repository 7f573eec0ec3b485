"""E2B's part in a sandbox's life, and forgetting the grants of whatever has gone."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam, delete, select

from stockade_gateway.core.store import Store
from stockade_gateway.e2b.options import SETTINGS_KEY
from stockade_gateway.e2b.tables import GrantRow, UploadRow
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.hooks import Launch, SandboxHook
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_gateway.volumes.lifecycle import Volumes

_GRANTED = select(GrantRow.key_id).filter_by(resource_id=bindparam("sandbox"))


@dataclass
class E2bHook(SandboxHook):
    _store: Store
    _orgs: Orgs
    _catalog: Catalog
    _volumes: Volumes

    async def prepare(self, launch: Launch) -> None:
        """Sets the variables by which programs know that they run in E2B, afresh in each fork."""
        if SETTINGS_KEY in launch.settings:
            launch.env.update(
                E2B_SANDBOX="true", E2B_SANDBOX_ID=launch.sandbox_id, E2B_TEMPLATE_ID=launch.template
            )

    async def ended(self, sandbox: SandboxInfo) -> None:
        if await self._store.look_up(lambda session: session.scalar(_GRANTED, {"sandbox": sandbox.id})):
            await self._forget(sandbox.id)

    async def prune(self, _: datetime) -> None:
        """An upload's grant goes with the upload."""
        query = select(GrantRow.org_id, GrantRow.resource_id).where(
            GrantRow.resource_id.not_in(select(UploadRow.id))
        )
        async with self._store.read() as session:
            grants = (await session.execute(query)).all()
        kept = {row.id for row in await self._catalog.alive()}
        for org_id in {grant.org_id for grant in grants if grant.resource_id not in kept}:
            kept.update(row.id for row in await self._volumes.find(await self._orgs.system(org_id)))
        for resource_id in {grant.resource_id for grant in grants} - kept:
            await self._forget(resource_id)

    async def _forget(self, resource_id: str) -> None:
        async with self._store.change() as change:
            await change.execute(delete(GrantRow).filter_by(resource_id=resource_id))
