"""Finding and changing the rows of databases."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.core.change import Change, Job
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import PLATFORM, Store
from stockade_gateway.databases.tables import DatabaseRow
from stockade_gateway.grants.checks import GrantChecks
from stockade_services.errors import NotFound


class SuperviseDatabase(Job, name="supervise_database"):
    database_id: str


def no_such_database() -> NotFound:
    return NotFound(
        "There is no such database. `stockade database ls` shows them.", code="database_not_found"
    )


async def databases_named(session: AsyncSession, org_id: str, database_id: str) -> dict[str, str]:
    found = await session.scalars(select(DatabaseRow.id).filter_by(org_id=org_id, id=database_id))
    return {one: one for one in found}


@dataclass
class DatabaseCatalog:
    _store: Store
    _grants: GrantChecks

    async def row(self, database_id: str) -> DatabaseRow:
        """Whoever owns it. For the gateway's own work only."""
        async with self._store.read() as session:
            row = None if "\0" in database_id else await session.get(DatabaseRow, database_id)
        if row is None:
            raise no_such_database()
        return row

    async def get(self, org_id: str, database_id: str) -> DatabaseRow:
        row = await self.row(database_id)
        if row.org_id != org_id or row.is_restore_test:
            raise no_such_database()
        return row

    async def use(self, principal: Principal, database_id: str) -> DatabaseRow:
        """For all but describing it."""
        row = await self.get(principal.org_id, database_id)
        await self._grants.require(principal, row.resource)
        return row

    async def may_use(self, principal: Principal, row: DatabaseRow) -> bool:
        return not await self._grants.lacking(principal, [row.resource])

    async def all(self, org_id: str) -> Sequence[DatabaseRow]:
        query = select(DatabaseRow).filter_by(org_id=org_id, is_restore_test=False)
        async with self._store.read() as session:
            return (await session.scalars(query.order_by(DatabaseRow.created_at, DatabaseRow.id))).all()

    @asynccontextmanager
    async def editing(
        self, database_id: str, actor: Principal = PLATFORM
    ) -> AsyncIterator[tuple[Change, DatabaseRow]]:
        """Raises NotFound once it is deleted, so that no late work adds to it."""
        async with self._store.change(actor) as change:
            row = await change.get(DatabaseRow, database_id, with_for_update=True)
            if row is None:
                raise no_such_database()
            yield change, row

    async def update(self, database_id: str, **values: object) -> DatabaseRow:
        async with self.editing(database_id) as (_, row):
            for name, value in values.items():
                setattr(row, name, value)
        return row
