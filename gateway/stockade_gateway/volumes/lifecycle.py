"""Create, attach, detach and delete volumes: the use cases that both faces call."""

from collections.abc import Container, Sequence
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.gateway import Gateway
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.sandboxes.access import Access
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.lifecycle import Sandboxes
from stockade_gateway.volumes.catalog import VolumeCatalog
from stockade_gateway.volumes.custody import TRANSFER_SECONDS, Custody
from stockade_gateway.volumes.model import State
from stockade_gateway.volumes.requests import ID_PREFIX, Mount, NewVolume, Settings
from stockade_gateway.volumes.tables import VolumeRow
from stockade_protos.host.v1 import host_pb2
from stockade_protos.snapshot.v1.store_pb2 import KIND_VOLUME
from stockade_services.errors import (
    AlreadyExists,
    Conflict,
    Exhausted,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    StockadeError,
)
from stockade_services.ids import new_id

HOST_COPIES = "host_copies"


class Volumes:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._catalog = gateway.use(VolumeCatalog)
        self._custody = gateway.use(Custody)

    def check_size(self, size_mb: int) -> None:
        if size_mb > (most := self._gateway.configured(Settings).max_size_mb):
            raise InvalidArgument(f"A volume is at most {most} MiB.")

    async def create(self, principal: Principal, request: NewVolume) -> VolumeRow:
        self.check_size(request.size_mb)
        volume = _new_volume(principal.org_id, new_id(ID_PREFIX), request.name, request.size_mb)
        most = self._gateway.configured(Settings).max_per_org
        async with self._gateway.write(lock=f"volumes of {principal.org_id}") as session:
            names = list(
                await session.scalars(
                    select(VolumeRow.name).filter_by(org_id=principal.org_id, owner_id=None)
                )
            )
            if request.name in names:
                raise AlreadyExists(f"A volume is called {request.name} already. Choose another name.")
            if len(names) >= most:
                raise Exhausted(f"An org can have {most} volumes. Delete some.", code="volume_quota")
            session.add(volume)
        details = {"name": volume.name, "size_mb": volume.size_mb, "sealed": True}
        await self._gateway.post(principal, "volume.created", resource=("volume", volume.id), details=details)
        return volume

    async def create_for(self, principal: Principal, owner_id: str, size_mb: int) -> VolumeRow:
        """A volume that only its owner, such as a database, can use and delete."""
        volume_id = new_id(owned_prefix(owner_id))
        volume = _new_volume(principal.org_id, volume_id, volume_id, size_mb)
        volume.owner_id = owner_id
        async with self._gateway.write() as session:
            session.add(volume)
        return volume

    async def get(self, principal: Principal, name: str) -> VolumeRow:
        return await self._catalog.get(principal.org_id, name)

    async def find(self, principal: Principal) -> Sequence[VolumeRow]:
        return await self._catalog.all(principal.org_id)

    async def attach(self, principal: Principal, sandbox_id: str, mount: Mount) -> VolumeRow:
        _refuse_break_glass(principal)
        return await self._gateway.use(Locks).carry_out(self._attach(principal, sandbox_id, mount))

    async def detach(
        self, principal: Principal, sandbox_id: str, name: str, *, force: bool = False
    ) -> VolumeRow:
        """Returns once what was written is stored. A repeat is harmless."""
        _refuse_break_glass(principal)
        return await self._gateway.use(Locks).carry_out(self._detach(principal, sandbox_id, name, force))

    async def delete(self, principal: Principal, name: str, *, attached_too: bool = False) -> str:
        """Returns the id of the receipt."""
        volume = await self.get(principal, name)
        if not attached_too:
            await self._custody.reclaim(principal, volume)
        return await self._delete(principal, volume, attached_too=attached_too)

    async def delete_of(
        self, principal: Principal, owner_id: str | None = None, keep: Container[str | None] = ()
    ) -> None:
        """Delete an owner's volumes or, without one, the org's own, whoever has them."""
        for volume in await self._catalog.all(principal.org_id, owner_id):
            if volume.id not in keep:
                with suppress(NotFound):
                    await self._delete(principal, volume, attached_too=True)

    async def surrender(self, session: AsyncSession, owner_id: str) -> list[artifacts.Artifact]:
        """Remove an owner's volumes in its own deletion, and name what that must see gone."""
        remains = []
        for volume in (await session.scalars(select(VolumeRow).filter_by(owner_id=owner_id))).all():
            await session.delete(volume)
            remains += _artifacts(volume)
        return remains

    async def mounts(self, sandbox_id: str) -> list[dict[str, object]]:
        """What the description of a sandbox says about its volumes."""
        return [
            {"name": volume.name, "read_only": held.read_only, "mount_path": held.mount_path}
            for volume in await self._catalog.of_sandbox(sandbox_id)
            if (held := volume.attachment(sandbox_id))
        ]

    async def finish_detaching(self, principal: Principal, volume: VolumeRow, sandbox_id: str) -> None:
        await self._custody.take_back(principal, volume, sandbox_id)
        await self._remember(sandbox_id)

    async def _delete(self, principal: Principal, volume: VolumeRow, *, attached_too: bool) -> str:
        async with self._catalog.editing(volume) as (session, volume):
            if volume.attachments and not attached_too:
                raise Conflict(
                    f"The volume {volume.name} is attached to {volume.attachments[0].sandbox_id}. "
                    "Detach it first.",
                    code="volume_in_use",
                )
            await session.delete(volume)
            deletion_id = await self._gateway.use(Deletions).begin(
                session, principal, resource=("volume", volume.id), artifacts=_artifacts(volume)
            )
        if volume.owner_id is None:
            details = {"deletion_id": deletion_id}
            await self._gateway.post(
                principal, "volume.deleted", resource=("volume", volume.id), details=details
            )
        return deletion_id

    async def _attach(self, principal: Principal, sandbox_id: str, mount: Mount) -> VolumeRow:
        await self._gateway.use(Catalog).get(principal, sandbox_id)
        volume = await self.get(principal, mount.name)
        _, host = await self._gateway.use(Access).reach(principal, sandbox_id)
        volume = await self._custody.reserve(principal, volume, sandbox_id, mount)
        try:
            message = await self._custody.message(volume, sandbox_id)
            call = host_pb2.AttachVolumeRequest(
                caller=principal.caller, sandbox_id=sandbox_id, volume=message
            )
            answer = await host.machines.AttachVolume(call, timeout=TRANSFER_SECONDS)
        except Exception:
            await self._mark(volume, sandbox_id, State.DETACHING)
            with suppress(StockadeError):  # The sweeper tries again.
                await self._custody.take_back(principal, volume, sandbox_id)
            raise
        volume = await self._custody.confirm(volume, sandbox_id, host, answer.volume.device)
        await self._remember(sandbox_id)
        return volume

    async def _detach(self, principal: Principal, sandbox_id: str, name: str, force: bool) -> VolumeRow:
        sandbox = await self._gateway.use(Catalog).get(principal, sandbox_id, ended=True)
        volume = await self.get(principal, name)
        if (held := volume.attachment(sandbox_id)) is None:
            return volume
        # Nothing of a hibernated one is at risk, and its guest must be woken to let go of the file system.
        if force and held.state != State.HIBERNATED:
            await self._custody.fence(principal, volume, sandbox_id)
            await self._remember(sandbox_id)
            return await self.get(principal, volume.id)
        if not sandbox.ended:
            await self._gateway.use(Access).reach(principal, sandbox_id)
        if not held.read_only:
            # A key that is refused should leave the volume where it is.
            await self._gateway.use(Keyring).create(volume.org_id, volume.id)
        await self._mark(volume, sandbox_id, State.DETACHING)
        try:
            await self.finish_detaching(principal, volume, sandbox_id)
        except Conflict:
            await self._mark(volume, sandbox_id, State.ATTACHED)
            raise
        return await self.get(principal, volume.id)

    async def _mark(self, volume: VolumeRow, sandbox_id: str, state: State) -> None:
        async with self._catalog.editing(volume) as (_, volume):
            if held := volume.attachment(sandbox_id):
                held.state = state

    async def _remember(self, sandbox_id: str) -> None:
        async with self._gateway.use(Locks).take(f"volumes of {sandbox_id}"):
            if await self._gateway.use(Catalog).row(sandbox_id):
                mounts = await self.mounts(sandbox_id)
                async with self._gateway.write() as change:
                    await self._gateway.use(Sandboxes).remember(change, sandbox_id, "volumes", mounts)


def owned_prefix(owner_id: str) -> str:
    """How the ids of an owner's volumes start, which also finds their receipts."""
    return f"{ID_PREFIX}{owner_id}_"


def _new_volume(org_id: str, volume_id: str, name: str, size_mb: int) -> VolumeRow:
    return VolumeRow(
        id=volume_id,
        org_id=org_id,
        name=name,
        size_mb=size_mb,
        epoch=0,
        stored_bytes=0,
        created_at=now(),
        attachments=[],
    )


def _artifacts(volume: VolumeRow) -> list[artifacts.Artifact]:
    return [
        artifacts.Artifact(type=HOST_COPIES, of="volume", id=volume.id),
        *artifacts.bundle(KIND_VOLUME, volume.id, label="volume", key_owner=volume.id),
    ]


def _refuse_break_glass(principal: Principal) -> None:
    if principal.break_glass:
        raise PermissionDenied("A break-glass key does not reach volumes.", code="break_glass_only")
