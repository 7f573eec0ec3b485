"""Finding and changing the rows of databases."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sqlalchemy import select

from stockade_gateway.core.change import Change, Job
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import PLATFORM, Store
from stockade_gateway.databases.tables import DatabaseRow
from stockade_services.errors import NotFound


class SuperviseDatabase(Job, name="supervise_database"):
    database_id: str


def no_such_database() -> NotFound:
    return NotFound(
        "There is no such database. `stockade database ls` shows them.", code="database_not_found"
    )


@dataclass
class DatabaseCatalog:
    _store: Store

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
