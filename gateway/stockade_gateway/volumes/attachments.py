"""Handing a volume to a sandbox and taking it back, so that it never has two writers and loses no write.

The row of an attachment is made before any host hears of it, and goes only after the host's copy has.
"""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import select

from stockade_gateway.core.change import Change, Job
from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.lifecycle import Sandboxes
from stockade_gateway.volumes.catalog import VolumeCatalog
from stockade_gateway.volumes.events import VolumeFenced, VolumeStored
from stockade_gateway.volumes.model import AttachmentInfo, State, VolumeInfo
from stockade_gateway.volumes.requests import MAX_PER_SANDBOX, Mount, Settings
from stockade_gateway.volumes.states import StoreVolume, VolumeStates, access, hosts_given
from stockade_gateway.volumes.tables import AttachmentRow, VolumeRow
from stockade_protos.host.v1 import host_pb2
from stockade_protos.snapshot.v1 import store_pb2
from stockade_protos.snapshot.v1.store_pb2_grpc import StoreServiceStub
from stockade_services.errors import Conflict, InvalidArgument, NotFound

TRANSFER_SECONDS = 3600.0
# A create makes its sandbox's row moments after it reserves volumes, unless the gateway dies in between.
_ABANDONED_AFTER = timedelta(minutes=2)
# Whoever asks for a detach carries it out. The job is there in case that fails.
_JOB_FOLLOWS_AFTER = timedelta(seconds=2)


class SettleAttachment(Job, name="settle_attachment"):
    """Finishes an attach or a detach that was cut short."""

    volume_id: str
    sandbox_id: str


@dataclass
class Attachments:
    _settings: Settings
    _locks: Locks
    _orgs: Orgs
    _hosts: Hosts
    _keyring: Keyring
    _states: VolumeStates
    _catalog: Catalog
    _sandboxes: Sandboxes
    _volumes: VolumeCatalog

    def turn(self, volume: VolumeInfo, sandbox_id: str) -> AbstractAsyncContextManager[None]:
        """Keeps the end of one attachment from overlapping the start of the next."""
        return self._locks.take(f"volume {volume.id} of {sandbox_id}")

    def attaching(self, volume_id: str, sandbox_id: str) -> AbstractAsyncContextManager[None]:
        """Held while a running sandbox is given it, so that the job takes a slow attach for no dead one."""
        return self._locks.take(f"attach {volume_id} to {sandbox_id}")

    async def reserve(
        self,
        principal: Principal,
        volume: VolumeInfo,
        sandbox_id: str,
        mount: Mount,
        host_id: str | None = None,
    ) -> VolumeInfo:
        await self.reclaim(principal, volume)
        async with self.turn(volume, sandbox_id), self._volumes.editing(volume) as (change, volume):
            _check_free(volume, sandbox_id, mount)
            await _check_room(change, sandbox_id, mount)
            volume.epoch += not mount.read_only
            volume.attachments.append(
                AttachmentRow(
                    sandbox_id=sandbox_id,
                    read_only=mount.read_only,
                    mount_path=mount.mount_path,
                    device=None,
                    state=State.ATTACHING,
                    host_id=host_id,
                    epoch=volume.epoch,
                    created_at=now(),
                )
            )
            job = SettleAttachment(volume_id=volume.id, sandbox_id=sandbox_id)
            change.enqueue(job, at=now() + _ABANDONED_AFTER, org_id=volume.org_id)
        return volume

    async def reclaim(self, principal: Principal, volume: VolumeInfo) -> None:
        """Take it back now from sandboxes that have ended, where that would otherwise happen shortly."""
        for held in volume.attachments:
            sandbox = await self._catalog.row(held.sandbox_id)
            if sandbox and sandbox.ended:
                await self.take_back(principal, volume, held.sandbox_id)

    async def renew(self, volume: VolumeInfo, sandbox_id: str) -> VolumeInfo:
        """For a wake. One that is tried again keeps its epoch, as the first try may have worked."""
        async with self._volumes.editing(volume) as (_, volume):
            if (held := volume.attachment(sandbox_id)) and held.state == State.HIBERNATED:
                volume.epoch += not held.read_only
                held.state, held.epoch = State.ATTACHING, volume.epoch
        return volume

    async def message(self, volume: VolumeInfo, sandbox_id: str) -> host_pb2.Volume:
        """What a host needs to attach it."""
        held = volume.attachment(sandbox_id)
        if held is None:
            raise Conflict(f"The volume {volume.name} was detached meanwhile.")
        # Asked for even when nothing is stored yet: a volume that could not be sealed must not be written.
        key = await self._keyring.create(volume.org_id, volume.id)
        return host_pb2.Volume(
            id=volume.id,
            content=access(volume, volume.stored_version, key) if volume.stored_version else None,
            size_bytes=volume.size_bytes,
            read_only=held.read_only,
            mount_path=held.mount_path or "",
        )

    async def confirm(self, volume: VolumeInfo, sandbox_id: str, host: Host, device: str) -> VolumeInfo:
        async with self._volumes.editing(volume) as (change, volume):
            if (held := volume.attachment(sandbox_id)) and held.state == State.ATTACHING:
                held.state, held.host_id, held.device = State.ATTACHED, host.id, device
                await self._settle(change, volume, sandbox_id, [host.id])
                if not held.read_only:
                    due = now() + timedelta(seconds=self._settings.store_seconds)
                    change.enqueue(StoreVolume(volume_id=volume.id), at=due, org_id=volume.org_id)
        return volume

    async def mark(self, volume: VolumeInfo, sandbox_id: str, state: State) -> None:
        async with self._volumes.editing(volume) as (change, volume):
            if held := volume.attachment(sandbox_id):
                held.state = state
                job = SettleAttachment(volume_id=volume.id, sandbox_id=sandbox_id)
                change.enqueue(job, at=now() + _JOB_FOLLOWS_AFTER, org_id=volume.org_id)

    async def finish(self, job: SettleAttachment) -> float | None:
        async with self.attaching(job.volume_id, job.sandbox_id):
            volume = await self._volumes.row(job.volume_id)
        if volume is None or (held := volume.attachment(job.sandbox_id)) is None:
            return None
        system = await self._orgs.system(volume.org_id)
        if held.state == State.ATTACHING and held.host_id:
            await self._finish_attach(system, volume, held)
        elif held.state == State.DETACHING:
            await self.take_back(system, volume, job.sandbox_id)
        elif not await self._catalog.row(job.sandbox_id):
            if (left := held.created_at + _ABANDONED_AFTER - now()) > timedelta():
                return left.total_seconds()
            await self.take_back(system, volume, job.sandbox_id)
        return None

    async def _finish_attach(self, system: Principal, volume: VolumeInfo, held: AttachmentInfo) -> None:
        """Its host knows whether an attach that was cut short took place."""
        host, devices = await self._hosts.wait_for(held.host_id), {}
        with suppress(NotFound):
            devices = await devices_of(system, host, held.sandbox_id)
        if volume.id in devices:
            await self.confirm(volume, held.sandbox_id, host, devices[volume.id])
        else:
            await self.take_back(system, volume, held.sandbox_id)

    async def take_back(
        self, principal: Principal, volume: VolumeInfo, sandbox_id: str, *, hibernating: bool = False
    ) -> None:
        """Store what was written, and only then let go. Whatever fails, the host keeps its copy."""
        async with self.turn(volume, sandbox_id):
            found = [v for v in await self._volumes.of_sandbox(sandbox_id) if v.id == volume.id]
            held, meant = found[0].attachment(sandbox_id) if found else None, volume.attachment(sandbox_id)
            # The caller means the attachment that it saw, not one that has been made since.
            if held is None or meant is None or held.created_at != meant.created_at:
                return
            if meant.state == State.DETACHING != held.state:  # That detach was refused meanwhile.
                return
            asked = await self._holders(held)
            stored = await self._collect(principal, found[0], held, asked) if asked else None
            async with self._volumes.editing(volume, principal) as (change, volume):
                current = volume.attachment(sandbox_id)
                if current is None or current.epoch != held.epoch:
                    return
                if hibernating and current.state != State.DETACHING:
                    current.state, current.host_id = State.HIBERNATED, None
                else:
                    volume.attachments.remove(current)
                await self._settle(change, volume, sandbox_id, [host.id for host in asked])
                if stored is not None:
                    last = VolumeStored(
                        volume.id, sandbox_id=sandbox_id, epoch=held.epoch, stored_bytes=stored
                    )
                    await self._states.advance(change, volume, last, now())

    async def fence(self, principal: Principal, volume: VolumeInfo, sandbox_id: str) -> None:
        """Let go without the host. Its copy can never be stored, and is removed when the host is back."""
        async with self._volumes.editing(volume, principal) as (change, volume):
            if held := volume.attachment(sandbox_id):
                volume.hosts = hosts_given(volume)
                volume.epoch += not held.read_only
                volume.attachments.remove(held)
                change.record(VolumeFenced(volume.id, sandbox_id=sandbox_id, epoch=volume.epoch))
                await self._settle(change, volume, sandbox_id, [])

    async def _settle(self, change: Change, volume: VolumeInfo, sandbox_id: str, host_ids: list[str]) -> None:
        """Ends an attach or a detach: note the hosts that took part, and what the sandbox has now."""
        if volume.hosts is not None:
            volume.hosts = sorted({*volume.hosts, *host_ids})
        change.cancel(SettleAttachment(volume_id=volume.id, sandbox_id=sandbox_id))
        if await self._catalog.alive(change, id=sandbox_id):
            query = select(VolumeRow).join(AttachmentRow).filter_by(sandbox_id=sandbox_id)
            volumes = await change.scalars(query.order_by(AttachmentRow.created_at))
            await self._sandboxes.remember(change, sandbox_id, "volumes", mounts(volumes, sandbox_id))

    async def _holders(self, held: AttachmentInfo) -> list[Host]:
        """The hosts that may have a copy."""
        sandbox = await self._catalog.row(held.sandbox_id)
        if held.state == State.HIBERNATED or not (sandbox or held.host_id):
            return []
        # A start is tried on one host. Wakes that failed may each have been on another.
        if host_id := held.host_id or (held.device is None and sandbox and sandbox.host_id):
            return [await self._hosts.wait_for(host_id)]
        await self._hosts.refresh()
        return self._hosts.all()

    async def _collect(
        self, principal: Principal, volume: VolumeInfo, held: AttachmentInfo, asked: list[Host]
    ) -> int | None:
        """Have the host give up its copy, and return the size of what was stored, if anything was."""
        call = host_pb2.DetachVolumeRequest(
            caller=principal.caller, sandbox_id=held.sandbox_id, volume_id=volume.id
        )
        if not held.read_only:
            # Without a key, either no host ever got the volume or its org has been terminated.
            with suppress(NotFound):
                key = await self._keyring.open(volume.org_id, volume.id)
                call.store_as.CopyFrom(access(volume, str(held.epoch), key))
        for host in asked:
            with suppress(NotFound):
                answer = await host.machines.DetachVolume(call, timeout=TRANSFER_SECONDS)
                if answer.stored:
                    return answer.stored_bytes
        if call.HasField("store_as"):
            # An earlier call may have stored it, and its answer been lost.
            with suppress(NotFound):
                stat = store_pb2.StatRequest(bundle=call.store_as)
                return (await StoreServiceStub(asked[0].snapshotd).Stat(stat)).bundle.stored_bytes
        return None


async def devices_of(principal: Principal, host: Host, sandbox_id: str) -> dict[str, str]:
    """By the id of the volume."""
    call = host_pb2.GetSandboxRequest(caller=principal.caller, sandbox_id=sandbox_id)
    return {each.id: each.device for each in (await host.machines.GetSandbox(call)).sandbox.volumes}


def mounts(volumes: Iterable[VolumeInfo], sandbox_id: str) -> list[dict[str, object]]:
    """What the description of a sandbox says about its volumes."""
    return [
        {"name": volume.name, "read_only": held.read_only, "mount_path": held.mount_path}
        for volume in volumes
        if (held := volume.attachment(sandbox_id))
    ]


def _check_free(volume: VolumeInfo, sandbox_id: str, mount: Mount) -> None:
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


async def _check_room(change: Change, sandbox_id: str, mount: Mount) -> None:
    paths = list(await change.scalars(select(AttachmentRow.mount_path).filter_by(sandbox_id=sandbox_id)))
    if len(paths) >= MAX_PER_SANDBOX:
        raise InvalidArgument(f"A sandbox can have {MAX_PER_SANDBOX} volumes. Detach one first.")
    if mount.mount_path and mount.mount_path in paths:
        raise Conflict(f"Another volume is mounted at {mount.mount_path}. Choose another path.")
