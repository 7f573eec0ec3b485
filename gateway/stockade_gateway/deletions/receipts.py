"""What a deletion says of itself."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Select, delete, func, or_, select

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.deletions.tables import DeletionRow
from stockade_services.errors import NotFound

DeletionStatus = Literal["pending", "complete"]


class Resource(BaseModel):
    type: str
    id: str


class RemovedArtifact(BaseModel):
    type: str = Field(description="Such as `machine`, `data_key`, `cached_chunks` or `objects`.")
    of: str = Field(description="What it was part of, such as `snapshot`.")
    id: str
    removed_at: datetime | None = Field(description="When it was seen to be gone. Null until then.")
    how: str | None


class Receipt(BaseModel):
    id: str
    status: DeletionStatus
    resource: Resource
    created_at: datetime
    completed_at: datetime | None
    artifacts: list[RemovedArtifact]
    living_forks: list[str] = Field(description="Forks that were running, and have their own copy.")
    kept_snapshots: list[str]
    recoverable_until: datetime | None = Field(
        description="Until when a backup of the database may hold a key that this deletion destroyed."
    )
    waiting_for: str | None = Field(description="Why the last attempt did not finish.")

    @classmethod
    def of(cls, row: DeletionRow) -> Self:
        return cls(
            id=row.id,
            status="complete" if row.completed_at else "pending",
            resource=Resource(type=row.resource_type, id=row.resource_id),
            created_at=row.created_at,
            completed_at=row.completed_at,
            artifacts=[RemovedArtifact.model_validate(artifact) for artifact in row.artifacts],
            living_forks=row.living_forks,
            kept_snapshots=row.kept_snapshots,
            recoverable_until=row.recoverable_until,
            waiting_for=row.waiting_for,
        )


@dataclass
class Receipts:
    _store: Store

    async def get(self, principal: Principal, deletion_id: str) -> Receipt:
        async with self._store.read() as session:
            row = await session.scalar(_visible_to(principal).where(DeletionRow.id == deletion_id))
        if row is None:
            raise NotFound("There is no such deletion.", code="deletion_not_found")
        return Receipt.of(row)

    async def find(
        self, principal: Principal, resource_id: str | None = None, status: DeletionStatus | None = None
    ) -> list[Receipt]:
        query = _visible_to(principal).order_by(DeletionRow.created_at, DeletionRow.id)
        if resource_id is not None:
            query = query.where(DeletionRow.resource_id == resource_id)
        if status is not None:
            query = query.where(DeletionRow.completed_at.is_(None) == (status == "pending"))
        async with self._store.read() as session:
            return [Receipt.of(row) for row in await session.scalars(query)]

    async def count(self, org_id: str) -> tuple[int, int]:
        """How many deletions of an org's resources were begun, and how many are complete."""
        both = select(func.count(), func.count(DeletionRow.completed_at)).filter_by(org_id=org_id)
        async with self._store.read() as session:
            begun, complete = (await session.execute(both.where(DeletionRow.resource_type != "org"))).one()
        return begun, complete

    async def pending(self, org_id: str) -> list[str]:
        """The ids of the org's resources whose deletion is not complete."""
        query = select(DeletionRow.resource_id).filter_by(org_id=org_id, completed_at=None)
        async with self._store.read() as session:
            return list(await session.scalars(query))

    async def prune(self, before: datetime) -> None:
        """An org's own receipt stays, as a repeat of its termination returns it."""
        old = delete(DeletionRow).where(DeletionRow.completed_at < before, DeletionRow.resource_type != "org")
        async with self._store.change() as change:
            await change.execute(old)


def _visible_to(principal: Principal) -> Select[DeletionRow]:
    """A terminated org has no key left to ask with, so an operator can fetch that one receipt for it."""
    visible: ColumnElement[bool] = DeletionRow.org_id == principal.org_id
    if principal.is_operator:
        visible = or_(DeletionRow.org_id.is_(None), DeletionRow.resource_type == "org")
    return select(DeletionRow).where(visible)
