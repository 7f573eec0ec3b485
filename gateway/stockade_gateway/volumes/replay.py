"""Redoes what became of volumes, after a restore."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import update

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import Handler, Logged, Replayer
from stockade_gateway.core.store import Store
from stockade_gateway.volumes.catalog import VolumeCatalog
from stockade_gateway.volumes.lifecycle import Volumes
from stockade_gateway.volumes.tables import VolumeRow


@dataclass
class VolumeReplay(Replayer):
    _store: Store
    _catalog: VolumeCatalog
    _volumes: Volumes

    def handlers(self) -> Mapping[str, Handler]:
        return {
            "volume.deleted": self._deleted,
            "volume.stored": self._advanced,
            "volume.fenced": self._advanced,
        }

    async def begin(self) -> None:
        """Any host may have been given a volume since the backup."""
        async with self._store.change() as change:
            await change.execute(update(VolumeRow).values(hosts=None))

    async def _deleted(self, system: Principal, event: Logged) -> bool:
        if volume := await self._catalog.row(event["resource"]["id"]):
            await self._volumes.delete(system, volume.id, attached_too=True)
        return volume is not None

    async def _advanced(self, system: Principal, event: Logged) -> bool:
        """The version that the database names has been deleted, or its writer shut out."""
        details, epoch = event["details"], event["details"]["epoch"]
        async with self._store.change() as change:
            if (volume := await change.get(VolumeRow, event["resource"]["id"])) is None:
                return False
            volume.epoch = max(volume.epoch, epoch)
            if "stored_bytes" in details and (volume.stored_epoch or 0) < epoch:
                volume.stored_epoch, volume.stored_bytes = epoch, details["stored_bytes"]
            changed = change.is_modified(volume)
            if changed and (held := volume.attachment(details["sandbox_id"])):
                volume.attachments.remove(held)
        return changed
