"""Makes, finds and changes apps. This is where their ownership is checked."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from sqlalchemy import or_, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.apps.config import AppConfig, NewApp
from stockade_gateway.apps.settings import Settings
from stockade_gateway.apps.tables import AppRow
from stockade_gateway.apps.variables import Variables, lock_of, still_there
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.egress.sandboxes import SandboxEgress
from stockade_gateway.gateway import Gateway
from stockade_gateway.templates.registry import Registry, manifest_of
from stockade_services.errors import AlreadyExists, Exhausted, InvalidArgument, NotFound
from stockade_services.ids import new_id

NODE_TEMPLATE = "agent"
_NODE_FRAMEWORKS = ("node", "nextjs", "vite")


class Apps:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def get(self, principal: Principal, id_or_name: str) -> AppRow:
        named = or_(AppRow.id == id_or_name, AppRow.name == id_or_name)
        query = select(AppRow).where(AppRow.org_id == principal.org_id, named, AppRow.deleted_by.is_(None))
        async with self._gateway.read() as session:
            row = await session.scalar(query.order_by(AppRow.created_at).limit(1))
        if row is None:
            raise NotFound("There is no such app. `stockade app list` shows yours.", code="app_not_found")
        return row

    async def find(self, principal: Principal) -> Sequence[AppRow]:
        query = select(AppRow).where(AppRow.org_id == principal.org_id, AppRow.deleted_by.is_(None))
        async with self._gateway.read() as session:
            return (await session.scalars(query.order_by(AppRow.created_at, AppRow.id))).all()

    async def create(self, principal: Principal, request: NewApp) -> AppRow:
        await self._check(principal, request)
        row = AppRow(id=new_id("app"), org_id=principal.org_id, created_at=now())
        async with self._gateway.write(lock=f"apps of {principal.org_id}") as session:
            limit = self._gateway.configured(Settings).max_apps_per_org
            if len(await self._names_unless_taken(session, row, request.name)) >= limit:
                raise Exhausted(f"An org can have {limit} apps. Delete one first.")
            _store(row, request)
            session.add(row)
            await session.flush()
            await self._gateway.use(Variables).replace_plain(session, row, request.env)
        await self._post(principal, "app.created", row)
        return row

    async def change(self, principal: Principal, id_or_name: str, changes: Mapping[str, Any]) -> AppRow:
        """`public` holds at once, and the rest from the next deploy. `env` replaces the plain variables."""
        row = await self.get(principal, id_or_name)

        def merged(row: AppRow) -> NewApp:
            fields = {**row.config, "name": row.name, "public": row.public, **changes}
            return NewApp.parse(**{name: value for name, value in fields.items() if value is not None})

        if unknown := changes.keys() - NewApp.model_fields.keys():
            raise InvalidArgument(f"The field {min(unknown)[:64]!a} is not known.")
        await self._check(principal, merged(row))
        async with self._gateway.write(lock=lock_of(row.id)) as session:
            row = await still_there(session, row.id)
            request = merged(row)
            await self._names_unless_taken(session, row, request.name)
            _store(row, request)
            if "env" in changes:
                await self._gateway.use(Variables).replace_plain(session, row, request.env)
        await self._post(principal, "app.changed", row, fields=sorted(changes))
        return row

    async def template_for(self, principal: Principal, config: AppConfig, *, needs_node: bool = False) -> str:
        """The first template that is as large as the app asks. A template fixes the size of its sandboxes."""
        candidates = ["base", NODE_TEMPLATE]
        if config.template:
            candidates = [NODE_TEMPLATE if config.template == "node" else config.template]
        elif needs_node or config.framework in _NODE_FRAMEWORKS:
            candidates = [NODE_TEMPLATE]
        for name in candidates:
            manifest = manifest_of(await self._gateway.use(Registry).resolve(principal, name))
            if manifest.cpu >= (config.cpu or 0) and manifest.memory_mb >= (config.memory_mb or 0):
                return name
        raise InvalidArgument(
            f"The template {name} has {manifest.cpu} vCPUs and {manifest.memory_mb} MiB, "
            "less than the app asks. Build a larger one with `stockade template build`, and name it."
        )

    async def _check(self, principal: Principal, config: AppConfig) -> None:
        await self.template_for(principal, config)
        for choice in (config.egress, config.build_egress):
            if choice is not None:
                await self._gateway.use(SandboxEgress).choose(principal, choice)

    @staticmethod
    async def _names_unless_taken(session: AsyncSession, row: AppRow, name: str) -> Sequence[str]:
        others = select(AppRow.name).where(AppRow.org_id == row.org_id, AppRow.id != row.id)
        if name in (names := (await session.scalars(others)).all()):
            raise AlreadyExists(f"The org already has an app called {name!r}.", code="app_exists")
        return names

    async def _post(self, principal: Principal, event: str, row: AppRow, **more: object) -> None:
        details = {
            "name": row.name,
            "public": row.public,
            "git_host": urlsplit(row.config["git_url"]).hostname,
        }
        await self._gateway.post(principal, event, resource=("app", row.id), details=details | more)


def _store(row: AppRow, request: NewApp) -> None:
    row.name, row.public = request.name, request.public
    row.config = request.model_dump(mode="json", include=set(AppConfig.model_fields))
