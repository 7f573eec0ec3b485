"""Finds apps and their deploys. This is where their ownership is checked."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sqlalchemy import or_, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.apps.tables import AppRow, DeployRow, Status
from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.grants.checks import GrantChecks
from stockade_services.errors import NotFound


def no_such_app() -> NotFound:
    return NotFound("There is no such app. `stockade app list` shows yours.", code="app_not_found")


async def history(session: AsyncSession, app_id: str) -> Sequence[DeployRow]:
    """Newest first."""
    query = select(DeployRow).filter_by(app_id=app_id).order_by(DeployRow.created_at.desc())
    return (await session.scalars(query)).all()


async def apps_named(session: AsyncSession, org_id: str, text: str) -> dict[str, str]:
    query = select(AppRow).where(AppRow.org_id == org_id, or_(AppRow.id == text, AppRow.name == text))
    return {app.id: app.name for app in await session.scalars(query)}


@dataclass
class AppCatalog:
    _store: Store
    _grants: GrantChecks

    async def get(self, principal: Principal, id_or_name: str) -> AppRow:
        """Whoever can change an app can read its secrets, so this takes a grant."""
        row = await self.see(principal, id_or_name)
        await self._grants.require(principal, f"app:{row.id}")
        return row

    async def see(self, principal: Principal, id_or_name: str) -> AppRow:
        """Only to describe it."""
        named = or_(AppRow.id == id_or_name, AppRow.name == id_or_name)
        query = select(AppRow).where(AppRow.org_id == principal.org_id, named)
        async with self._store.read() as session:
            row = await session.scalar(query.order_by(AppRow.created_at).limit(1))
        if row is None:
            raise no_such_app()
        return row

    async def find(self, principal: Principal) -> Sequence[AppRow]:
        query = select(AppRow).filter_by(org_id=principal.org_id).order_by(AppRow.created_at, AppRow.id)
        async with self._store.read() as session:
            return (await session.scalars(query)).all()

    async def with_live_deploy(self, app_id: str) -> tuple[AppRow | None, DeployRow | None]:
        """Whoever owns it. For the gateway's own work only."""
        live = (DeployRow.app_id == AppRow.id) & (DeployRow.status == Status.LIVE)
        query = select(AppRow, DeployRow).outerjoin(DeployRow, live).where(AppRow.id == app_id)
        found = await self._store.look_up(lambda session: session.execute(query).first())
        return (found[0], found[1]) if found else (None, None)

    async def deploys(self, app_id: str) -> Sequence[DeployRow]:
        async with self._store.read() as session:
            return await history(session, app_id)

    @asynccontextmanager
    async def editing(self, actor: Principal, app_id: str) -> AsyncIterator[tuple[Change, AppRow]]:
        """Raises NotFound once it is deleted, so that no late work adds to it."""
        async with self._store.change(actor, lock=f"app {app_id}") as change:
            if (row := await change.get(AppRow, app_id)) is None:
                raise no_such_app()
            yield change, row
