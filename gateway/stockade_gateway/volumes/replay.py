"""Redoes what became of volumes, after a restore."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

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
            checkpoint, stored = (
                details.get("checkpoint"),
                (volume.stored_epoch or 0, volume.checkpoint or math.inf),
            )
            if "stored_bytes" in details and stored < (epoch, checkpoint or math.inf):
                volume.stored_epoch, volume.checkpoint = epoch, checkpoint
                volume.base_version, volume.pending_version = details.get("base_version"), None
                volume.stored_bytes = details["stored_bytes"]
                volume.stored_at = datetime.fromisoformat(event["occurred_at"])
            changed, held = change.is_modified(volume), volume.attachment(details["sandbox_id"])
            if changed and held and not (checkpoint and held.epoch == epoch):  # Else it still has it.
                volume.attachments.remove(held)
        return changed
