"""Create, attach, detach and delete volumes: the use cases that both faces call."""

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import select

from stockade_gateway.core.change import Change
from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.sandboxes.access import Access
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.volumes.attachments import TRANSFER_SECONDS, Attachments
from stockade_gateway.volumes.catalog import VolumeCatalog
from stockade_gateway.volumes.events import VolumeCreated, VolumeDeleted
from stockade_gateway.volumes.model import State, VolumeInfo
from stockade_gateway.volumes.requests import ID_PREFIX, Mount, NewVolume, Settings
from stockade_gateway.volumes.states import hosts_given
from stockade_gateway.volumes.tables import VolumeRow
from stockade_gateway.volumes.usage import Room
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


@dataclass
class Volumes:
    _store: Store
    _settings: Settings
    _locks: Locks
    _keyring: Keyring
    _deletions: Deletions
    _sandboxes: Catalog
    _access: Access
    _catalog: VolumeCatalog
    _attachments: Attachments
    _room: Room

    def check_size(self, size_mb: int) -> None:
        if size_mb > (most := self._settings.max_size_mb):
            raise InvalidArgument(f"A volume is at most {most} MiB.")

    async def create(self, principal: Principal, request: NewVolume) -> VolumeInfo:
        self.check_size(request.size_mb)
        volume = _new_volume(principal.org_id, new_id(ID_PREFIX), request.name, request.size_mb)
        most, free = self._settings.max_per_org, await self._room.free_disk(principal.org_id)
        taken = select(VolumeRow.name).filter_by(org_id=principal.org_id, owner_id=None)
        async with self._store.change(principal, lock=f"volumes of {principal.org_id}") as change:
            names = list(await change.scalars(taken))
            if request.name in names:
                raise AlreadyExists(f"A volume is called {request.name} already. Choose another name.")
            if len(names) >= most:
                raise Exhausted(f"An org can have {most} volumes. Delete some.", code="volume_quota")
            await self._room.require(change, free, volume.size_mb)
            change.add(volume)
            change.record(VolumeCreated(volume.id, name=volume.name, size_mb=volume.size_mb))
        return volume

    def create_for(self, change: Change, owner_id: str, size_mb: int) -> str:
        """A volume that only its owner, such as a database, can use and delete. Returns its id."""
        volume_id = new_id(owned_prefix(owner_id))
        change.add(_new_volume(change.actor.org_id, volume_id, volume_id, size_mb, owner_id))
        return volume_id

    async def get(self, principal: Principal, name: str) -> VolumeInfo:
        return await self._catalog.get(principal.org_id, name)

    async def find(self, principal: Principal) -> Sequence[VolumeInfo]:
        return await self._catalog.all(principal.org_id)

    async def attach(self, principal: Principal, sandbox_id: str, mount: Mount) -> VolumeInfo:
        _refuse_break_glass(principal)
        return await self._locks.carry_out(self._attach(principal, sandbox_id, mount))

    async def detach(
        self, principal: Principal, sandbox_id: str, name: str, *, force: bool = False
    ) -> VolumeInfo:
        """Returns once what was written is stored. A repeat is harmless."""
        _refuse_break_glass(principal)
        return await self._locks.carry_out(self._detach(principal, sandbox_id, name, force))

    async def delete(self, principal: Principal, name: str, *, attached_too: bool = False) -> str:
        """Returns the id of the receipt."""
        volume = await self.get(principal, name)
        if not attached_too:
            await self._attachments.reclaim(principal, volume)
        return await self._delete(principal, volume, attached_too=attached_too)

    async def delete_of(
        self, principal: Principal, owner_id: str | None = None, keep: Container[str | None] = ()
    ) -> None:
        """Delete an owner's volumes or, without one, the org's own, whoever has them."""
        for volume in await self._catalog.all(principal.org_id, owner_id):
            if volume.id not in keep:
                with suppress(NotFound):
                    await self._delete(principal, volume, attached_too=True)

    async def delete_with(self, change: Change, owner_id: str) -> list[artifacts.Artifact]:
        """Remove an owner's volumes in its own deletion, and name what that must see gone."""
        parts = []
        for volume in (await change.scalars(select(VolumeRow).filter_by(owner_id=owner_id))).all():
            await change.delete(volume)
            parts += _artifacts(volume)
        return parts

    async def _delete(self, principal: Principal, volume: VolumeInfo, *, attached_too: bool) -> str:
        async with self._catalog.editing(volume, principal) as (change, volume):
            if volume.attachments and not attached_too:
                raise Conflict(
                    f"The volume {volume.name} is attached to {volume.attachments[0].sandbox_id}. "
                    "Detach it first.",
                    code="volume_in_use",
                )
            await change.delete(volume)
            deletion_id = await self._deletions.begin(
                change, principal, resource=("volume", volume.id), artifacts=_artifacts(volume)
            )
            if volume.owner_id is None:
                change.record(VolumeDeleted(volume.id, deletion_id=deletion_id))
        return deletion_id

    async def _attach(self, principal: Principal, sandbox_id: str, mount: Mount) -> VolumeInfo:
        await self._sandboxes.get(principal, sandbox_id)
        volume = await self.get(principal, mount.name)
        _, host = await self._access.reach(principal, sandbox_id)
        async with self._attachments.attaching(volume.id, sandbox_id):
            volume = await self._attachments.reserve(principal, volume, sandbox_id, mount, host.id)
            try:
                message = await self._attachments.message(volume, sandbox_id)
                call = host_pb2.AttachVolumeRequest(
                    caller=principal.caller, sandbox_id=sandbox_id, volume=message
                )
                answer = await host.machines.AttachVolume(call, timeout=TRANSFER_SECONDS)
            except Exception:
                await self._attachments.mark(volume, sandbox_id, State.DETACHING)
                with suppress(StockadeError):  # The job tries again.
                    await self._attachments.take_back(principal, volume, sandbox_id)
                raise
            return await self._attachments.confirm(volume, sandbox_id, host, answer.volume.device)

    async def _detach(self, principal: Principal, sandbox_id: str, name: str, force: bool) -> VolumeInfo:
        sandbox = await self._sandboxes.get(principal, sandbox_id, ended=True)
        volume = await self.get(principal, name)
        if (held := volume.attachment(sandbox_id)) is None:
            return volume
        # Nothing of a hibernated one is at risk, and its guest must be woken to let go of the file system.
        if force and held.state != State.HIBERNATED:
            await self._attachments.fence(principal, volume, sandbox_id)
            return await self.get(principal, volume.id)
        if not sandbox.ended:
            await self._access.reach(principal, sandbox_id)
        if not held.read_only:
            # A key that is refused should leave the volume where it is.
            await self._keyring.create(volume.org_id, volume.id)
        await self._attachments.mark(volume, sandbox_id, State.DETACHING)
        try:
            await self._attachments.take_back(principal, volume, sandbox_id)
        except Conflict:
            await self._attachments.mark(volume, sandbox_id, State.ATTACHED)
            raise
        return await self.get(principal, volume.id)


def owned_prefix(owner_id: str) -> str:
    """How the ids of an owner's volumes start, which also finds their receipts."""
    return f"{ID_PREFIX}{owner_id}_"


def _new_volume(
    org_id: str, volume_id: str, name: str, size_mb: int, owner_id: str | None = None
) -> VolumeInfo:
    return VolumeRow(
        id=volume_id,
        org_id=org_id,
        name=name,
        size_mb=size_mb,
        owner_id=owner_id,
        hosts=[],
        epoch=0,
        stored_bytes=0,
        created_at=now(),
        attachments=[],
    )


def _artifacts(volume: VolumeInfo) -> list[artifacts.Artifact]:
    stored = artifacts.bundle(
        KIND_VOLUME, volume.id, label="volume", key_owner=volume.id, hosts=hosts_given(volume)
    )
    copies = artifacts.Artifact(type=HOST_COPIES, of="volume", id=volume.id, arguments=stored[-1].arguments)
    return [copies, *stored]


def _refuse_break_glass(principal: Principal) -> None:
    if principal.break_glass:
        raise PermissionDenied("A break-glass key does not reach volumes.", code="break_glass_only")
