"""What ran, when and from which image, for as long as the rows are kept."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import (
    ColumnElement,
    Integer,
    case,
    delete,
    exists,
    func,
    literal_column,
    select,
    union,
    union_all,
)
from sqlalchemy.orm import aliased

from stockade_gateway.core.change import Change
from stockade_gateway.core.store import Store
from stockade_gateway.sandboxes.model import ALIVE, SandboxInfo, SnapshotInfo, SnapshotStatus
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotRow


@dataclass(frozen=True)
class Executions:
    count: int
    alive: int
    last_end: datetime | None
    latest: Sequence[SandboxInfo]
    """Newest first."""
    snapshots: Sequence[SnapshotInfo]


@dataclass(frozen=True)
class Load:
    """One stretch of time: the most that was alive at once, hibernated or not, and how many were created."""

    sandboxes: int
    vcpus: int
    memory_mb: int
    created: int


@dataclass
class History:
    _store: Store

    async def generations_in_use(self, change: Change | None = None) -> set[str]:
        """By a sandbox that is alive, or a snapshot. Pass any change that is open."""
        query = union(
            select(SandboxRow.generation).where(SandboxRow.status.in_(ALIVE)),
            select(SnapshotRow.generation).where(SnapshotRow.status != SnapshotStatus.DELETED),
        )
        async with nullcontext(change) if change else self._store.read() as session:
            return set(await session.scalars(query))

    async def of_generations(self, generations: Collection[str], org_id: str | None, most: int) -> Executions:
        """In one org, or with None in all."""
        ran: list[ColumnElement[bool]] = [
            SandboxRow.generation.in_(generations),
            SandboxRow.started_at.is_not(None),
        ]
        kept = [SnapshotRow.generation.in_(generations), SnapshotRow.status != SnapshotStatus.DELETED]
        if org_id is not None:
            ran.append(SandboxRow.org_id == org_id)
            kept.append(SnapshotRow.org_id == org_id)
        totals = select(
            func.count(), func.count().filter(SandboxRow.status.in_(ALIVE)), func.max(SandboxRow.ended_at)
        )
        latest = select(SandboxRow).where(*ran).order_by(SandboxRow.started_at.desc()).limit(most)
        snapshots = select(SnapshotRow).where(*kept).order_by(SnapshotRow.created_at)
        async with self._store.read() as session:
            count, alive, last_end = (await session.execute(totals.where(*ran))).one()
            return Executions(
                count,
                alive,
                last_end,
                (await session.scalars(latest)).all(),
                (await session.scalars(snapshots)).all(),
            )

    async def load(self, org_id: str, edges: Sequence[datetime]) -> list[Load]:
        """Between each edge and the next."""
        row, sizes = SandboxRow, (literal_column("1", Integer), SandboxRow.cpu, SandboxRow.memory_mb)
        alive = (row.org_id == org_id, row.ended_at.is_(None) | (row.ended_at >= edges[0]))
        changes = union_all(
            select(row.created_at.label("at"), *(n.label(f"n{i}") for i, n in enumerate(sizes))).where(
                *alive
            ),
            select(row.ended_at, *(-n for n in sizes)).where(*alive, row.ended_at.is_not(None)),
        ).subquery()
        at, *steps = changes.c
        stretch = case(*((at < edge, i) for i, edge in enumerate(edges)), else_=len(edges)).label("stretch")
        levels = [func.sum(step).over(order_by=at).label(f"level{i}") for i, step in enumerate(steps)]
        place, *columns = select(stretch, *steps, *levels).subquery().c
        totals = select(
            place,
            func.count().filter(columns[0] > 0),
            *(func.sum(step) for step in columns[:3]),
            *(func.max(level) for level in columns[3:]),
        )
        async with self._store.read() as session:
            found = {one[0]: list(map(int, one[1:])) for one in await session.execute(totals.group_by(place))}
        loads, level = [], [0, 0, 0]
        for index in range(len(edges)):  # The first stretch is all time before the first edge.
            created, *sums = found.get(index, [0] * 7)
            count, vcpus, memory_mb = map(max, level, sums[3:])
            loads.append(Load(count, vcpus, memory_mb, created))
            level = [before + step for before, step in zip(level, sums[:3], strict=True)]
        return loads[1:]

    async def prune(self, before: datetime) -> None:
        """A sandbox stays while a snapshot names it, or a fork that a delete of its tree must find."""
        fork = aliased(SandboxRow)
        finished = (
            SandboxRow.ended_at < before,
            ~SandboxRow.unsettled,
            ~exists().where(SnapshotRow.sandbox_id == SandboxRow.id),
            ~exists().where(fork.parent_id == SandboxRow.id),
        )
        async with self._store.change() as change:
            await change.execute(delete(SnapshotRow).where(SnapshotRow.deleted_at < before))
            await change.execute(
                delete(SandboxRow).where(*finished).execution_options(synchronize_session=False)
            )
