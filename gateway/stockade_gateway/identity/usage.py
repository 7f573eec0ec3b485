"""What an org uses, against its limits. A limit refuses more, and never takes away what is there."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, reduce
from operator import add
from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, func, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.core.change import Change
from stockade_gateway.core.store import Store
from stockade_gateway.identity.tables import OrgRow
from stockade_services import disk
from stockade_services.errors import Exhausted

ORG_ID = bindparam("org_id", type_=OrgRow.id.type)
"""For the queries of a `Meter`."""


class Resource(StrEnum):
    """An org's limit on each is its `max_<value>`."""

    SANDBOXES = "sandboxes"
    VCPUS = "vcpus"
    MEMORY = "memory_mb"
    DISK = "disk_mb"
    STORED = "stored_mb"


Meter = Mapping[Resource, Sequence["Select[Any]"]]
"""What one package holds for the org `ORG_ID`. Each query gives one sum: of bytes for `STORED`."""

_WORDS = {
    Resource.SANDBOXES: ("sandbox_quota", "sandboxes", "Delete some"),
    Resource.VCPUS: ("vcpu_quota", "vCPUs", "Delete or hibernate sandboxes"),
    Resource.MEMORY: ("memory_quota", "MiB of memory", "Delete or hibernate sandboxes"),
    Resource.DISK: ("disk_quota", "MiB of disk", "Delete sandboxes, volumes or databases"),
    Resource.STORED: ("storage_quota", "MiB stored", "Delete snapshots, volumes, templates or databases"),
}


@dataclass(frozen=True)
class Use:
    used: int
    limit: int


class Usage:
    def __init__(self, store: Store, meters: Sequence[Meter]) -> None:
        self._store, self._meters = store, meters
        self._query: Callable[[tuple[Resource, ...]], Select[Any]] = cache(self._build_query)

    async def of(self, org_id: str) -> dict[Resource, Use]:
        async with self._store.read() as session:
            return await self._measure(session, org_id, tuple(Resource))

    async def require(self, change: Change, org_id: str, more: Mapping[Resource, int]) -> None:
        """In the change that adds the rows, before it adds them. Two such changes take turns."""
        await change.lock(f"usage {org_id}")
        for resource, use in (await self._measure(change, org_id, tuple(more))).items():
            if use.used + more[resource] > use.limit:
                code, unit, remedy = _WORDS[resource]
                raise Exhausted(
                    f"This org has {use.used} {unit} and may have {use.limit}, and this needs "
                    f"{'more' if resource == Resource.STORED else f'{more[resource]} more'}. "
                    f"{remedy}, or ask an operator to raise max_{resource}.",
                    code=code,
                    retry_after=1
                    if resource in (Resource.SANDBOXES, Resource.VCPUS, Resource.MEMORY)
                    else None,
                )

    async def require_storage(self, change: Change, org_id: str, disk_mb: int = 0) -> None:
        """For new work that will store an amount which is not known yet. The platform has no limit."""
        disk.require_space()
        if org_id:
            await self.require(
                change, org_id, {Resource.STORED: 1} | ({Resource.DISK: disk_mb} if disk_mb else {})
            )

    async def _measure(
        self, session: AsyncSession, org_id: str, resources: tuple[Resource, ...]
    ) -> dict[Resource, Use]:
        row: Sequence[int] = list((await session.execute(self._query(resources), {"org_id": org_id})).one())
        return {
            resource: Use(-(-int(used) >> 20) if resource == Resource.STORED else int(used), limit)
            for resource, used, limit in zip(resources, row[::2], row[1::2], strict=True)
        }

    def _build_query(self, resources: tuple[Resource, ...]) -> "Select[Any]":
        columns: list[ColumnElement[Any]] = []
        for resource in resources:
            parts = (query for meter in self._meters for query in meter.get(resource, ()))
            used = reduce(add, (func.coalesce(query.scalar_subquery(), 0) for query in parts))
            columns += (used, getattr(OrgRow, f"max_{resource}"))
        return select(*columns).where(OrgRow.id == ORG_ID)
