"""Handing a volume to a sandbox and taking it back, so that it never has two writers and loses no write.

The row of an attachment is made before any host hears of it, and goes only after the host's copy has.
"""

from contextlib import AbstractAsyncContextManager, suppress

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.removers import every_host
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.volumes.catalog import VolumeCatalog
from stockade_gateway.volumes.model import State
from stockade_gateway.volumes.requests import MAX_PER_SANDBOX, Mount
from stockade_gateway.volumes.tables import AttachmentRow, VolumeRow
from stockade_protos.host.v1 import host_pb2
from stockade_protos.snapshot.v1 import store_pb2
from stockade_protos.snapshot.v1.store_pb2_grpc import StoreServiceStub
from stockade_services.errors import Conflict, InvalidArgument, NotFound

TRANSFER_SECONDS = 3600.0


class Custody:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._volumes = gateway.use(VolumeCatalog)

    def turn(self, volume: VolumeRow, sandbox_id: str) -> AbstractAsyncContextManager[None]:
        """Keeps the end of one attachment from overlapping the start of the next."""
        return self._gateway.use(Locks).take(f"volume {volume.id} of {sandbox_id}")

    async def reserve(
        self, principal: Principal, volume: VolumeRow, sandbox_id: str, mount: Mount
    ) -> VolumeRow:
        await self.reclaim(principal, volume)
        async with self.turn(volume, sandbox_id), self._volumes.editing(volume) as (session, volume):
            _check_free(volume, sandbox_id, mount)
            await _check_room(session, sandbox_id, mount)
            volume.epoch += not mount.read_only
            volume.attachments.append(
                AttachmentRow(
                    sandbox_id=sandbox_id,
                    read_only=mount.read_only,
                    mount_path=mount.mount_path,
                    device=None,
                    state=State.ATTACHING,
                    host_id=None,
                    epoch=volume.epoch,
                    created_at=now(),
                )
            )
        return volume

    async def reclaim(self, principal: Principal, volume: VolumeRow) -> None:
        """Take it back now from sandboxes that have ended, where that would otherwise happen shortly."""
        for held in volume.attachments:
            sandbox = await self._gateway.use(Catalog).row(held.sandbox_id)
            if sandbox and sandbox.ended:
                await self.take_back(principal, volume, held.sandbox_id)

    async def renew(self, volume: VolumeRow, sandbox_id: str) -> VolumeRow:
        """For a wake. One that is tried again keeps its epoch, as the first try may have worked."""
        async with self._volumes.editing(volume) as (_, volume):
            if (held := volume.attachment(sandbox_id)) and held.state == State.HIBERNATED:
                volume.epoch += not held.read_only
                held.state, held.epoch = State.ATTACHING, volume.epoch
        return volume

    async def message(self, volume: VolumeRow, sandbox_id: str) -> host_pb2.Volume:
        """What a host needs to attach it."""
        held = volume.attachment(sandbox_id)
        if held is None:
            raise Conflict(f"The volume {volume.name} was detached meanwhile.")
        # Asked for even when nothing is stored yet: a volume that could not be sealed must not be written.
        key = await self._gateway.use(Keyring).create(volume.org_id, volume.id)
        return host_pb2.Volume(
            id=volume.id,
            content=None if volume.stored_epoch is None else _access(volume, volume.stored_epoch, key),
            size_bytes=volume.size_bytes,
            read_only=held.read_only,
            mount_path=held.mount_path or "",
        )

    async def confirm(self, volume: VolumeRow, sandbox_id: str, host: Host, device: str) -> VolumeRow:
        async with self._volumes.editing(volume) as (_, volume):
            if (held := volume.attachment(sandbox_id)) and held.state == State.ATTACHING:
                held.state, held.host_id, held.device = State.ATTACHED, host.id, device
        return volume

    async def take_back(
        self, principal: Principal, volume: VolumeRow, sandbox_id: str, *, hibernating: bool = False
    ) -> None:
        """Store what was written, and only then let go. Whatever fails, the host keeps its copy."""
        async with self.turn(volume, sandbox_id):
            found = [v for v in await self._volumes.of_sandbox(sandbox_id) if v.id == volume.id]
            held, meant = found[0].attachment(sandbox_id) if found else None, volume.attachment(sandbox_id)
            # The caller means the attachment that it saw, not one that has been made since.
            if held is None or meant is None or held.created_at != meant.created_at:
                return
            stored = (
                None if held.state == State.HIBERNATED else await self._collect(principal, found[0], held)
            )
            async with self._volumes.editing(volume) as (session, volume):
                current = volume.attachment(sandbox_id)
                if current is None or current.epoch != held.epoch:
                    return
                if stored is not None:
                    await self._advance(session, principal, volume, held.epoch, stored)
                if hibernating and current.state != State.DETACHING:
                    current.state, current.host_id = State.HIBERNATED, None
                else:
                    volume.attachments.remove(current)
        if stored is not None:
            details = {"sandbox_id": sandbox_id, "epoch": held.epoch, "stored_bytes": stored}
            await self._gateway.post(
                principal,
                "volume.stored",
                action="volume.store",
                resource=("volume", volume.id),
                details=details,
            )

    async def fence(self, principal: Principal, volume: VolumeRow, sandbox_id: str) -> None:
        """Let go without the host. Its copy can never be stored, and is removed when the host is back."""
        async with self._volumes.editing(volume) as (_, volume):
            if (held := volume.attachment(sandbox_id)) is None:
                return
            volume.epoch += not held.read_only
            volume.attachments.remove(held)
        details = {"sandbox_id": sandbox_id, "epoch": volume.epoch}
        await self._gateway.post(
            principal, "volume.fenced", action="volume.fence", resource=("volume", volume.id), details=details
        )

    async def _collect(self, principal: Principal, volume: VolumeRow, held: AttachmentRow) -> int | None:
        """Have the host give up its copy, and return the size of what was stored, if anything was."""
        hosts = self._gateway.use(Hosts)
        call = host_pb2.DetachVolumeRequest(
            caller=principal.caller, sandbox_id=held.sandbox_id, volume_id=volume.id
        )
        if not held.read_only:
            # Without a key, either no host ever got the volume or its org has been terminated.
            with suppress(NotFound):
                key = await self._gateway.use(Keyring).open(volume.org_id, volume.id)
                call.store_as.CopyFrom(_access(volume, held.epoch, key))
        asked = [await hosts.wait_for(held.host_id)] if held.host_id else await every_host(self._gateway)
        for host in asked:
            with suppress(NotFound):
                answer = await host.machines.DetachVolume(call, timeout=TRANSFER_SECONDS)
                if answer.stored:
                    return answer.stored_bytes
        if call.HasField("store_as"):
            # An earlier call may have stored it, and its answer been lost.
            with suppress(NotFound):
                found = await StoreServiceStub(asked[0].snapshotd).Stat(
                    store_pb2.StatRequest(bundle=call.store_as)
                )
                return found.bundle.stored_bytes
        return None

    async def _advance(
        self, session: AsyncSession, principal: Principal, volume: VolumeRow, epoch: int, stored_bytes: int
    ) -> None:
        if volume.stored_epoch is not None and volume.stored_epoch != epoch:
            version = str(volume.stored_epoch)
            await self._gateway.use(Deletions).begin(
                session,
                principal,
                resource=("volume_state", f"{volume.id}.{version}"),
                artifacts=artifacts.bundle(
                    store_pb2.KIND_VOLUME, volume.id, label="volume_state", version=version
                ),
            )
        volume.stored_epoch, volume.stored_bytes = epoch, stored_bytes


def _check_free(volume: VolumeRow, sandbox_id: str, mount: Mount) -> None:
    if volume.attachment(sandbox_id):
        raise Conflict(f"The sandbox has the volume {volume.name} already.", code="volume_in_use")
    for held in volume.attachments:
        if not (held.read_only and mount.read_only):
            raise Conflict(
                f"The volume {volume.name} is attached to {held.sandbox_id} for "
                f"{'reading' if held.read_only else 'writing'}, and can have one writer or many readers. "
                "Detach it there first.",
                code="volume_in_use",
            )


async def _check_room(session: AsyncSession, sandbox_id: str, mount: Mount) -> None:
    paths = list(await session.scalars(select(AttachmentRow.mount_path).filter_by(sandbox_id=sandbox_id)))
    if len(paths) >= MAX_PER_SANDBOX:
        raise InvalidArgument(f"A sandbox can have {MAX_PER_SANDBOX} volumes. Detach one first.")
    if mount.mount_path and mount.mount_path in paths:
        raise Conflict(f"Another volume is mounted at {mount.mount_path}. Choose another path.")


def _access(volume: VolumeRow, epoch: int, key: bytes) -> store_pb2.Access:
    ref = store_pb2.Ref(kind=store_pb2.KIND_VOLUME, org_id=volume.org_id, id=volume.id, version=str(epoch))
    return store_pb2.Access(ref=ref, key=key)
