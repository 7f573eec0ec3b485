"""A volume's states in the object store: the latest is kept, with the one that it is a difference from."""

from dataclasses import dataclass
from datetime import datetime

from stockade_gateway.core.change import Change, Job
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.volumes.events import VolumeStored
from stockade_gateway.volumes.model import State, VolumeInfo
from stockade_protos.snapshot.v1 import store_pb2

_LABEL = "volume_state"


class StoreVolume(Job, name="store_volume"):
    """Runs every few minutes, for as long as the volume has a writer."""

    volume_id: str


@dataclass
class VolumeStates:
    _deletions: Deletions

    async def expect(self, change: Change, volume: VolumeInfo, version: str) -> None:
        """Before a host stores it, so that it is deleted even if the host's answer is lost."""
        before, volume.pending_version = _versions(volume), version
        await self._delete_unused(change, volume, before)

    async def advance(
        self, change: Change, volume: VolumeInfo, stored: VolumeStored, as_of: datetime
    ) -> None:
        before = _versions(volume)
        volume.stored_epoch, volume.checkpoint = stored.epoch, stored.checkpoint
        volume.base_version, volume.pending_version = stored.base_version, None
        volume.stored_bytes, volume.stored_at = stored.stored_bytes, as_of
        change.record(stored)
        await self._delete_unused(change, volume, before)

    async def _delete_unused(self, change: Change, volume: VolumeInfo, before: set[str]) -> None:
        for version in sorted(before - _versions(volume)):
            older = artifacts.bundle(
                store_pb2.KIND_VOLUME, volume.id, label=_LABEL, version=version, hosts=hosts_given(volume)
            )
            await self._deletions.begin(
                change, change.actor, resource=(_LABEL, f"{volume.id}.{version}"), artifacts=older
            )


def _versions(volume: VolumeInfo) -> set[str]:
    return set(filter(None, (volume.stored_version, volume.base_version, volume.pending_version)))


def access(volume: VolumeInfo, version: str, key: bytes) -> store_pb2.Access:
    ref = store_pb2.Ref(kind=store_pb2.KIND_VOLUME, org_id=volume.org_id, id=volume.id, version=version)
    return store_pb2.Access(ref=ref, key=key)


def hosts_given(volume: VolumeInfo) -> list[str] | None:
    """None if that is not known, as while a sandbox starts with it."""
    holders = {held.host_id or "" for held in volume.attachments if held.state != State.HIBERNATED}
    return None if volume.hosts is None or "" in holders else sorted({*volume.hosts, *holders})
