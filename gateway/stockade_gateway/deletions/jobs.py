"""Beginning a deletion, in the transaction that hides what is deleted."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import timedelta

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import event
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.deletions.artifacts import DATA_KEY, ORG_KEY, Artifact
from stockade_gateway.deletions.removers import Remover, Removers
from stockade_gateway.deletions.tables import DeletionRow
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.principal import Principal
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.tables import now
from stockade_services.ids import new_event_id, new_id


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    backup_retention_days: float = Field(35, ge=0, le=36_500)
    """How long backups of the gateway's database are kept. Set 0 only if none is ever made."""
    overdue_seconds: float = Field(3600, gt=0)
    """A deletion that is still pending after this long raises an alert."""


class Deletions:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.begun = asyncio.Event()
        self.termination_steps: list[Callable[[Principal], Awaitable[object]]] = []

    def register(self, artifact_type: str, remover: Remover) -> None:
        """Add a type of artifact."""
        self._gateway.use(Removers).by_type[artifact_type] = remover

    def on_termination(self, step: Callable[[Principal], Awaitable[object]]) -> None:
        """Have a feature remove its own rows of `principal.org_id`. It is retried until it returns."""
        self.termination_steps.append(step)

    async def begin(
        self,
        session: AsyncSession,
        principal: Principal,
        *,
        resource: tuple[str, str],
        artifacts: Iterable[Artifact],
        living_forks: Sequence[str] = (),
        kept_snapshots: Sequence[str] = (),
    ) -> str:
        """Destroy the keys now, leave the rest to a job, and return the id of the receipt."""
        artifacts = list(artifacts)
        destroyed = [await self._destroy_key(session, principal.org_id, artifact) for artifact in artifacts]
        retention = timedelta(days=self._gateway.configured(Settings).backup_retention_days)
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
            due_at=now(),
            alerted=False,
            requested_event_id=new_event_id(),
        )
        session.add(row)
        event.listen(session.sync_session, "after_commit", lambda _: self.begun.set())
        return row.id

    async def _destroy_key(self, session: AsyncSession, org_id: str, artifact: Artifact) -> bool:
        keyring = self._gateway.use(Keyring)
        existed = False
        if artifact.type == DATA_KEY and org_id:
            existed = await keyring.destroy(session, org_id, artifact.id)
        elif artifact.type == ORG_KEY:
            existed = await keyring.destroy_org(session, org_id)
        if existed:
            artifact.arguments["existed"] = "yes"
        return existed
