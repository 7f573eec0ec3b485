"""Finding volumes."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sqlalchemy import bindparam, or_, select

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import PLATFORM, Store
from stockade_gateway.volumes.model import VolumeInfo
from stockade_gateway.volumes.tables import AttachmentRow, VolumeRow
from stockade_services.errors import NotFound


def no_such_volume() -> NotFound:
    return NotFound("There is no such volume. `stockade volume ls` shows them.", code="volume_not_found")


_HELD = (
    select(VolumeRow)
    .join(AttachmentRow)
    .filter_by(sandbox_id=bindparam("sandbox"))
    .order_by(AttachmentRow.created_at)
)


@dataclass
class VolumeCatalog:
    _store: Store

    async def get(self, org_id: str, name_or_id: str, owner_id: str | None = None) -> VolumeInfo:
        named = or_(VolumeRow.name == name_or_id, VolumeRow.id == name_or_id)
        async with self._store.read() as session:
            query = select(VolumeRow).filter_by(org_id=org_id, owner_id=owner_id).where(named)
            volume = None if "\0" in name_or_id else await session.scalar(query)
        if volume is None:
            raise no_such_volume()
        return volume

    async def all(self, org_id: str, owner_id: str | None = None) -> Sequence[VolumeInfo]:
        query = select(VolumeRow).filter_by(org_id=org_id, owner_id=owner_id)
        query = query.order_by(VolumeRow.created_at, VolumeRow.id)
        async with self._store.read() as session:
            return (await session.scalars(query)).all()

    async def existing(self, ids: Collection[str]) -> set[str]:
        """Those of the ids that name a volume, whoever owns it."""
        async with self._store.read() as session:
            return set(await session.scalars(select(VolumeRow.id).where(VolumeRow.id.in_(ids))))

    async def row(self, volume_id: str) -> VolumeInfo | None:
        """Whoever owns it. For the gateway's own work only."""
        async with self._store.read() as session:
            return await session.get(VolumeRow, volume_id)

    async def of_sandbox(self, sandbox_id: str) -> Sequence[VolumeInfo]:
        """In the order in which it got them."""
        return await self._store.look_up(
            lambda session: session.scalars(_HELD, {"sandbox": sandbox_id}).all()
        )

    @asynccontextmanager
    async def editing(
        self, volume: VolumeInfo, actor: Principal = PLATFORM
    ) -> AsyncIterator[tuple[Change, VolumeInfo]]:
        """The volume as it is now, in a change that no other to the org's volumes overlaps."""
        async with self._store.change(actor, lock=f"volumes of {volume.org_id}") as change:
            current = await change.get(VolumeRow, volume.id)
            if current is None:
                raise no_such_volume()
            yield change, current
