"""Replays what became of sandboxes, snapshots, volumes, templates and secrets."""

from sqlalchemy import select, update

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.gateway import Gateway
from stockade_gateway.restores.replay import Event
from stockade_gateway.secrets.tables import SecretRow
from stockade_gateway.secrets.vault import Vault
from stockade_gateway.templates.model import State
from stockade_gateway.templates.tables import GenerationRow
from stockade_gateway.volumes.lifecycle import Volumes
from stockade_gateway.volumes.tables import VolumeRow


class Content:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def volume_deleted(self, system: Principal, event: Event) -> bool:
        named = select(VolumeRow.id).filter_by(id=event["resource"]["id"], org_id=system.org_id)
        async with self._gateway.read() as session:
            volume_id = await session.scalar(named)
        if volume_id:
            await self._gateway.use(Volumes).delete(system, volume_id, attached_too=True)
        return volume_id is not None

    async def volume_advanced(self, system: Principal, event: Event) -> bool:
        """The version that the database names has been deleted, or its writer shut out."""
        details = event["details"]
        async with self._gateway.write() as session:
            volume = await session.scalar(
                select(VolumeRow).filter_by(id=event["resource"]["id"], org_id=system.org_id)
            )
            if volume is None:
                return False
            changed: bool = volume.epoch < details["epoch"]
            volume.epoch = max(volume.epoch, details["epoch"])
            if "stored_bytes" in details and (volume.stored_epoch or 0) < details["epoch"]:
                volume.stored_epoch, volume.stored_bytes, changed = (
                    details["epoch"],
                    details["stored_bytes"],
                    True,
                )
            if changed and (held := volume.attachment(details["sandbox_id"])):
                volume.attachments.remove(held)
        return changed

    async def template_deleted(self, system: Principal, event: Event) -> bool:
        """By generation, since the name may have been used again. The collector then removes the images."""
        named = update(GenerationRow).where(GenerationRow.id.in_(event["details"]["generations"]))
        hide = named.filter_by(org_id=system.org_id, deleted_at=None).values(
            deleted_at=now(), awaits_policy=False
        )
        async with self._gateway.write() as session:
            await session.execute(
                named.filter_by(org_id=system.org_id, state=State.APPROVED).values(state=State.RETIRED)
            )
            return bool(await session.scalar(hide.returning(GenerationRow.id)))

    async def secret_deleted(self, system: Principal, event: Event) -> bool:
        async with self._gateway.read() as session:
            name = await session.scalar(
                select(SecretRow.name).filter_by(id=event["resource"]["id"], org_id=system.org_id)
            )
        if name:
            await self._gateway.use(Vault).delete(system, name)
        return name is not None
