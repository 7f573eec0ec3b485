"""Carries a deletion out. Every step can be repeated."""

from collections.abc import Mapping
from dataclasses import dataclass

from stockade_gateway.core.change import Change
from stockade_gateway.core.events import Alert
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.deletions.artifacts import DATA_KEY, Artifact
from stockade_gateway.deletions.events import DeletionCompleted
from stockade_gateway.deletions.removers import Remover
from stockade_gateway.deletions.requests import CompleteDeletion, Settings
from stockade_gateway.deletions.tables import DeletionRow
from stockade_gateway.keys.keyring import Keyring
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.errors import StockadeError, Unavailable
from stockade_services.logs import get_logger

log = get_logger()


@dataclass
class Completion:
    _store: Store
    _keyring: Keyring
    _settings: Settings
    _removers: Mapping[str, Remover]
    """By the type of artifact."""

    async def attempt(self, job: CompleteDeletion) -> None:
        row = await self._store.look_up(lambda session: session.get(DeletionRow, job.deletion_id))
        if row is None or row.completed_at:
            return
        artifacts, principal = [Artifact.model_validate(one) for one in row.artifacts], _principal(row)
        obstacle = await self._remove(principal, artifacts)
        async with self._store.change(principal) as change:
            row = await change.get_one(DeletionRow, row.id, with_for_update=True)
            row.artifacts = [artifact.model_dump(mode="json") for artifact in artifacts]
            row.attempts, row.waiting_for = row.attempts + 1, obstacle
            if obstacle:
                self._alert_if_overdue(change, row)
            else:
                row.completed_at = change.now
                owners = [artifact.id for artifact in artifacts if artifact.type == DATA_KEY]
                await self._keyring.forget(change, row.org_id or "", owners)
                change.record(DeletionCompleted.of(row))
                if row.resource_type == "org":  # It can no longer read its own log.
                    change.record(DeletionCompleted.of(row), by=principal.in_org("", ""))
        if obstacle:
            raise Unavailable(obstacle, code="deletion_waiting")

    def _alert_if_overdue(self, change: Change, row: DeletionRow) -> None:
        if not row.alerted and (change.now - row.created_at).total_seconds() > self._settings.overdue_seconds:
            row.alerted = True
            facts = {
                "deletion_id": row.id,
                "requested_at": row.created_at.isoformat(),
                "attempts": row.attempts,
            }
            system = Principal.system(change.actor.org_id, change.actor.org_slug)
            alert = Alert(row.resource_id, about=row.resource_type, facts=facts)
            change.record(alert, reason="deletion_overdue", by=system)

    async def _remove(self, principal: Principal, artifacts: list[Artifact]) -> str | None:
        """Remove what can be removed, and say what stands in the way of the rest."""
        obstacles: dict[str, str] = {}
        for stage in sorted({artifact.stage for artifact in artifacts}):
            for artifact in artifacts:
                if artifact.stage != stage or artifact.removed_at or artifact.type in obstacles:
                    continue
                try:
                    artifact.how = await self._removers[artifact.type](principal, artifact)
                    artifact.removed_at = now()
                except StockadeError as error:
                    obstacles[artifact.type] = error.message
                except Exception:
                    log.exception("an artifact could not be removed", type=artifact.type)
                    obstacles[artifact.type] = "An internal error, which the gateway's log describes."
            if obstacles:
                return " ".join(dict.fromkeys(obstacles.values()))
        return None


def _principal(row: DeletionRow) -> Principal:
    """Whoever asked for the deletion."""
    caller = Caller.FromString(row.caller)
    return Principal(
        org_id=caller.tenant.org_id,
        org_slug=caller.tenant.org_slug,
        actor_type=caller.actor.type,
        actor_id=caller.actor.id,
        subject=caller.actor.subject,
        scopes=frozenset(Scope),
        source_ip=caller.actor.source_ip,
        person_id=caller.actor.person_id or None,
        person=caller.actor.person,
        authentication=caller.actor.authentication,
        request_id=caller.request_id,
    )
