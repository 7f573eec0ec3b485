"""Create, attach, detach and delete volumes: the use cases that both faces call."""

from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import select

from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.jobs import Deletions
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.principal import Principal
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.sandboxes.access import Access
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.lifecycle import Sandboxes
from stockade_gateway.sandboxes.turns import Turns
from stockade_gateway.tables import now
from stockade_gateway.volumes.catalog import VolumeCatalog
from stockade_gateway.volumes.custody import TRANSFER_SECONDS, Custody
from stockade_gateway.volumes.requests import ID_PREFIX, Mount, NewVolume, Settings
from stockade_gateway.volumes.tables import State, VolumeRow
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

    async def create(self, principal: Principal, request: NewVolume) -> VolumeRow:
        settings = self._gateway.configured(Settings)
        if request.size_mb > settings.max_size_mb:
            raise InvalidArgument(f"A volume is at most {settings.max_size_mb} MiB.")
        volume = VolumeRow(
            id=new_id(ID_PREFIX),
            org_id=principal.org_id,
            name=request.name,
            size_mb=request.size_mb,
            epoch=0,
            stored_epoch=None,
            stored_bytes=0,
            created_at=now(),
            attachments=[],
        )
        async with self._gateway.write(lock=f"volumes of {principal.org_id}") as session:
            names = list(await session.scalars(select(VolumeRow.name).filter_by(org_id=principal.org_id)))
            if request.name in names:
                raise AlreadyExists(f"A volume is called {request.name} already. Choose another name.")
            if len(names) >= settings.max_per_org:
                raise Exhausted(
                    f"An org can have {settings.max_per_org} volumes. Delete some.", code="volume_quota"
                )
            session.add(volume)
        details = {"name": volume.name, "size_mb": volume.size_mb, "sealed": True}
        await self._gateway.post(principal, "volume.created", resource=("volume", volume.id), details=details)
        return volume

    async def get(self, principal: Principal, name: str) -> VolumeRow:
        return await self._catalog.get(principal.org_id, name)

    async def find(self, principal: Principal) -> Sequence[VolumeRow]:
        return await self._catalog.all(principal.org_id)

    async def attach(self, principal: Principal, sandbox_id: str, mount: Mount) -> VolumeRow:
        _refuse_break_glass(principal)
        return await self._gateway.use(Turns).carry_out(self._attach(principal, sandbox_id, mount))

    async def detach(
        self, principal: Principal, sandbox_id: str, name: str, *, force: bool = False
    ) -> VolumeRow:
        """Returns once what was written is stored. A repeat is harmless."""
        _refuse_break_glass(principal)
        return await self._gateway.use(Turns).carry_out(self._detach(principal, sandbox_id, name, force))

    async def delete(self, principal: Principal, name: str, *, attached_too: bool = False) -> str:
        """Returns the id of the receipt."""
        volume = await self.get(principal, name)
        if not attached_too:
            await self._custody.reclaim(principal, volume)
        async with self._catalog.editing(volume) as (session, volume):
            if volume.attachments and not attached_too:
                raise Conflict(
                    f"The volume {volume.name} is attached to {volume.attachments[0].sandbox_id}. "
                    "Detach it first.",
                    code="volume_in_use",
                )
            await session.delete(volume)
            deletion_id = await self._gateway.use(Deletions).begin(
                session,
                principal,
                resource=("volume", volume.id),
                artifacts=[
                    artifacts.Artifact(type=HOST_COPIES, of="volume", id=volume.id),
                    *artifacts.bundle(KIND_VOLUME, volume.id, label="volume", key_owner=volume.id),
                ],
            )
        details = {"deletion_id": deletion_id}
        await self._gateway.post(principal, "volume.deleted", resource=("volume", volume.id), details=details)
        return deletion_id

    async def delete_all(self, principal: Principal) -> None:
        for volume in await self.find(principal):
            with suppress(NotFound):
                await self.delete(principal, volume.id, attached_too=True)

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
        async with self._gateway.use(Turns).take(f"volumes of {sandbox_id}"):
            if await self._gateway.use(Catalog).row(sandbox_id):
                await self._gateway.use(Sandboxes).remember(
                    sandbox_id, "volumes", await self.mounts(sandbox_id)
                )


def _refuse_break_glass(principal: Principal) -> None:
    if principal.break_glass:
        raise PermissionDenied("A break-glass key does not reach volumes.", code="break_glass_only")
