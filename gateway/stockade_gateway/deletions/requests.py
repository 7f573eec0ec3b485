"""Beginning a deletion, in the transaction that hides what is deleted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from pydantic import BaseModel, ConfigDict, Field

from stockade_gateway.core.change import Change, Job
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.deletions.artifacts import DATA_KEY, ORG_KEY, Artifact
from stockade_gateway.deletions.events import DeletionRequested
from stockade_gateway.deletions.tables import DeletionRow
from stockade_gateway.keys.keyring import Keyring
from stockade_services import disk
from stockade_services.ids import new_id


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    backup_retention_days: float = Field(35, ge=0, le=36_500)
    """How long backups of the gateway's database are kept. Set 0 only if none is ever made."""
    overdue_seconds: float = Field(3600, gt=0)
    """A deletion that is still pending after this long raises an alert."""


class CompleteDeletion(Job, name="deletion"):
    deletion_id: str


@dataclass
class Deletions:
    _keyring: Keyring
    _settings: Settings

    async def begin(
        self,
        change: Change,
        principal: Principal,
        *,
        resource: tuple[str, str],
        artifacts: Iterable[Artifact],
        living_forks: Sequence[str] = (),
        kept_snapshots: Sequence[str] = (),
    ) -> str:
        """Destroy the keys now, leave the rest to a job, and return the id of the receipt."""
        disk.make_room(urgent=True)
        artifacts = list(artifacts)
        destroyed = [await self._destroy_key(change, principal.org_id, artifact) for artifact in artifacts]
        retention = timedelta(days=self._settings.backup_retention_days)
        row = DeletionRow(
            id=new_id("del_"),
            org_id=principal.org_id or None,
            resource_type=resource[0],
            resource_id=resource[1],
            caller=principal.caller.SerializeToString(),
            artifacts=[artifact.model_dump(mode="json") for artifact in artifacts],
            living_forks=list(living_forks),
            kept_snapshots=list(kept_snapshots),
            created_at=now(),
            recoverable_until=now() + retention if any(destroyed) and retention else None,
            attempts=0,
            alerted=False,
        )
        change.add(row)
        requested = DeletionRequested(resource[1], about=resource[0], deletion_id=row.id)
        change.record(requested, status="started", by=principal)
        change.enqueue(CompleteDeletion(deletion_id=row.id), org_id=principal.org_id)
        return row.id

    async def _destroy_key(self, change: Change, org_id: str, artifact: Artifact) -> bool:
        existed = False
        if artifact.type == DATA_KEY and org_id:
            existed = await self._keyring.destroy(change, org_id, artifact.id)
        elif artifact.type == ORG_KEY:
            existed = await self._keyring.destroy_org(change, org_id)
        if existed:
            artifact.arguments["existed"] = "yes"
        return existed
