"""Replays what became of sandboxes, snapshots, volumes, templates and secrets."""

from datetime import datetime

from sqlalchemy import Select, select, update

from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.principal import Principal
from stockade_gateway.restores.replay import REASON, Event
from stockade_gateway.sandboxes.ledger import Ledger
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_gateway.sandboxes.tables import ALIVE, SandboxRow, SnapshotRow, SnapshotStatus, Status
from stockade_gateway.secrets.tables import SecretRow
from stockade_gateway.secrets.vault import Vault
from stockade_gateway.tables import now
from stockade_gateway.templates.tables import GenerationRow, State
from stockade_gateway.volumes.lifecycle import Volumes
from stockade_gateway.volumes.tables import VolumeRow

LOST = "image_lost"


class Content:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._unreachable: dict[str, tuple[Principal, bool]] = {}

    async def sandbox_destroyed(self, system: Principal, event: Event) -> bool:
        """Its end is on record already, so none is written."""
        async with self._gateway.write() as session:
            row = await session.scalar(_living(system, event["resource"]["id"]))
            if row:
                ended_at = datetime.fromisoformat(event["occurred_at"])
                await self._gateway.use(Ledger).end(session, row, event["outcome"]["reason"], ended_at)
        return row is not None

    async def sandbox_moved(self, system: Principal, event: Event) -> bool:
        """Notes a hibernation whose image, or a wake whose machine, the database does not know."""
        sandbox_id, asleep = event["resource"]["id"], event["event"] == "sandbox.hibernated"
        async with self._gateway.read() as session:
            row = await session.scalar(_living(system, sandbox_id))
            image = await session.get(SnapshotRow, str(event["details"].get("snapshot_id")))
        if row is None:
            return False
        left_its_image = row.status == Status.HIBERNATED and (image is None or image.id == row.image_id)
        if image is None if asleep else left_its_image:
            self._unreachable[sandbox_id] = system, asleep
        elif not asleep:
            self._unreachable.pop(sandbox_id, None)
        return False

    async def end_the_unreachable(self) -> None:
        """No key opens such an image. A machine that still runs is destroyed, and recorded, by its host."""
        ledger = self._gateway.use(Ledger)
        for sandbox_id, (system, asleep) in self._unreachable.items():
            async with ledger.editing(sandbox_id) as (session, row):
                if not row.ended:
                    row.host_id = None
                    await (
                        ledger.end_without_host(session, row, system, LOST)
                        if asleep
                        else ledger.end(session, row, LOST)
                    )

    async def snapshot_deleted(self, system: Principal, event: Event) -> bool:
        named = select(SnapshotRow.id).filter_by(id=event["resource"]["id"], org_id=system.org_id)
        async with self._gateway.read() as session:
            snapshot_id = await session.scalar(named.where(SnapshotRow.status != SnapshotStatus.DELETED))
        if snapshot_id:
            await self._gateway.use(Snapshots).discard(system, snapshot_id, REASON)
        return snapshot_id is not None

    async def snapshot_kept(self, system: Principal, event: Event) -> bool:
        """Without this it would expire as an orphan."""
        named = update(SnapshotRow).filter_by(id=event["resource"]["id"], org_id=system.org_id, kept=False)
        async with self._gateway.write() as session:
            return bool(
                await session.scalar(named.values(kept=True, expires_at=None).returning(SnapshotRow.id))
            )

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


def _living(system: Principal, sandbox_id: str) -> Select[SandboxRow]:
    return (
        select(SandboxRow).filter_by(id=sandbox_id, org_id=system.org_id).where(SandboxRow.status.in_(ALIVE))
    )
