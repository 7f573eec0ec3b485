"""Redoes what became of sandboxes and snapshots, after a restore."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlalchemy import Select, select, update

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import REASON, Handler, Logged, Lost, Replayer, occurred_at
from stockade_gateway.core.store import Store
from stockade_gateway.sandboxes.ledger import Ledger
from stockade_gateway.sandboxes.model import ALIVE, SnapshotStatus, Status
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotRow

LOST = "image_lost"


@dataclass
class SandboxReplay(Replayer):
    _store: Store
    _ledger: Ledger
    _snapshots: Snapshots
    _unreachable: dict[str, tuple[Principal, bool]] = field(default_factory=dict)

    of_any_status = frozenset({"sandbox.destroyed", "sandbox.woken", "sandbox.wake_failed"})

    def handlers(self) -> Mapping[str, Handler]:
        return {
            "sandbox.destroyed": self._sandbox_destroyed,
            "sandbox.hibernated": self._sandbox_moved,
            "sandbox.woken": self._sandbox_moved,
            "sandbox.wake_failed": self._wake_failed,
            "snapshot.deleted": self._snapshot_deleted,
            "snapshot.kept": self._snapshot_kept,
        }

    async def begin(self) -> None:
        """Any host may have been given a snapshot since the backup."""
        async with self._store.change() as change:
            await change.execute(update(SnapshotRow).filter_by(deleted_at=None).values(hosts=None))

    async def finish(self) -> list[Lost]:
        """No key opens such an image. A machine that still runs is destroyed, and recorded, by its host."""
        lost = []
        for sandbox_id, (system, asleep) in self._unreachable.items():
            async with self._ledger.editing(sandbox_id) as (change, row):
                if row.ended:
                    continue
                row.host_id = None
                await (
                    self._ledger.end_without_host(change, row, system, LOST)
                    if asleep
                    else self._ledger.end(change, row, LOST)
                )
            lost.append(
                Lost(f"The sandbox {row.id} of {system.org_slug} slept or woke since, and has ended.")
            )
        return lost

    async def _sandbox_destroyed(self, system: Principal, event: Logged) -> bool:
        """Its end is on record already, so none is written."""
        async with self._store.change() as change:
            row = await change.scalar(_living(system, event["resource"]["id"]))
            if row:
                await self._ledger.end(change, row, event["outcome"]["reason"], occurred_at(event))
        return row is not None

    async def _sandbox_moved(self, system: Principal, event: Logged) -> bool:
        """Notes a hibernation whose image, or a wake whose machine, the database does not know."""
        sandbox_id, asleep = event["resource"]["id"], event["event"] == "sandbox.hibernated"
        async with self._store.read() as session:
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

    async def _wake_failed(self, _: Principal, event: Logged) -> bool:
        """It is still in its image, which is lost only if the database does not know it."""
        image = await self._snapshots.row(str(event["details"].get("snapshot_id")))
        if image and image.status == SnapshotStatus.READY:
            self._unreachable.pop(event["resource"]["id"], None)
        return False

    async def _snapshot_deleted(self, system: Principal, event: Logged) -> bool:
        named = select(SnapshotRow.id).filter_by(id=event["resource"]["id"], org_id=system.org_id)
        async with self._store.read() as session:
            snapshot_id = await session.scalar(named.where(SnapshotRow.status != SnapshotStatus.DELETED))
        if snapshot_id:
            await self._snapshots.discard(system, snapshot_id, REASON)
        return snapshot_id is not None

    async def _snapshot_kept(self, system: Principal, event: Logged) -> bool:
        """Without this it would expire as an orphan."""
        named = update(SnapshotRow).filter_by(id=event["resource"]["id"], org_id=system.org_id, kept=False)
        async with self._store.change() as change:
            return bool(
                await change.scalar(named.values(kept=True, expires_at=None).returning(SnapshotRow.id))
            )


def _living(system: Principal, sandbox_id: str) -> Select[SandboxRow]:
    return (
        select(SandboxRow).filter_by(id=sandbox_id, org_id=system.org_id).where(SandboxRow.status.in_(ALIVE))
    )
