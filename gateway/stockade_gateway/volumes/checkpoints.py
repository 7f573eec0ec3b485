"""Storing a volume while it is written to, so that losing its host loses only the last few minutes."""

from dataclasses import dataclass
from datetime import UTC

from stockade_gateway.core.principal import Principal
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.volumes.attachments import TRANSFER_SECONDS, Attachments
from stockade_gateway.volumes.catalog import VolumeCatalog
from stockade_gateway.volumes.events import VolumeStored
from stockade_gateway.volumes.model import AttachmentInfo, State, VolumeInfo, version_of
from stockade_gateway.volumes.requests import Settings
from stockade_gateway.volumes.states import StoreVolume, VolumeStates, access
from stockade_protos.host.v1.host_pb2 import StoreVolumeRequest
from stockade_services.errors import StockadeError

# Its sandbox is on its way out, and the volume is stored when that is over.
_LEAVING = ("sandbox_ended", "sandbox_hibernated", "sandbox_hibernating")


@dataclass
class Checkpoints:
    _settings: Settings
    _orgs: Orgs
    _hosts: Hosts
    _keyring: Keyring
    _volumes: VolumeCatalog
    _attachments: Attachments
    _states: VolumeStates

    async def store(self, job: StoreVolume) -> float | None:
        volume = await self._volumes.row(job.volume_id)
        # A database has its archive, which is more recent.
        if volume is None or volume.owner_id or (writer := _writer(volume)) is None:
            return None
        if writer.state == State.ATTACHED:
            async with self._attachments.turn(volume, writer.sandbox_id):
                try:
                    await self._store(await self._orgs.system(volume.org_id), volume, writer)
                except StockadeError as error:
                    if error.code not in _LEAVING:
                        raise
        return self._settings.store_seconds

    async def _store(self, system: Principal, volume: VolumeInfo, writer: AttachmentInfo) -> None:
        async with self._volumes.editing(volume, system) as (change, volume):
            if not _still_writes(volume, writer):
                return
            number = 1 + (volume.checkpoint or 0) if volume.stored_epoch == writer.epoch else 1
            await self._states.expect(change, volume, version := version_of(writer.epoch, number))
        call = StoreVolumeRequest(
            caller=system.caller,
            sandbox_id=writer.sandbox_id,
            volume_id=volume.id,
            store_as=access(volume, version, await self._keyring.open(volume.org_id, volume.id)),
            latest_version=volume.stored_version or "",
        )
        host = await self._hosts.wait_for(writer.host_id)
        reply = await host.machines.StoreVolume(call, timeout=TRANSFER_SECONDS)
        async with self._volumes.editing(volume, system) as (change, volume):
            if not _still_writes(volume, writer):  # It was fenced off meanwhile.
                return
            if not reply.stored:
                volume.stored_at, volume.pending_version = reply.as_of.ToDatetime(UTC), None
                return
            stored = VolumeStored(
                volume.id,
                sandbox_id=writer.sandbox_id,
                epoch=writer.epoch,
                stored_bytes=reply.stored_bytes,
                checkpoint=number,
                base_version=reply.base_version or None,
            )
            await self._states.advance(change, volume, stored, reply.as_of.ToDatetime(UTC))


def _writer(volume: VolumeInfo) -> AttachmentInfo | None:
    awake = (held for held in volume.attachments if held.state != State.HIBERNATED)
    return next((held for held in awake if not held.read_only), None)


def _still_writes(volume: VolumeInfo, seen: AttachmentInfo) -> bool:
    writer = _writer(volume)
    return writer is not None and writer.epoch == seen.epoch
