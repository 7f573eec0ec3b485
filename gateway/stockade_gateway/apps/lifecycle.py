"""Makes and changes apps."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from sqlalchemy import select

from stockade_gateway.apps.catalog import AppCatalog
from stockade_gateway.apps.config import AppConfig, NewApp
from stockade_gateway.apps.events import AppChanged, AppCreated
from stockade_gateway.apps.settings import Settings
from stockade_gateway.apps.tables import AppRow
from stockade_gateway.apps.variables import record, replace_plain
from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.egress.sandboxes import SandboxEgress
from stockade_gateway.grants.rows import give_to_maker
from stockade_gateway.templates.first_use import FirstUse
from stockade_gateway.templates.registry import manifest_of
from stockade_services.errors import AlreadyExists, Exhausted, InvalidArgument
from stockade_services.ids import new_id

NODE_TEMPLATE = "agent"
_NODE_FRAMEWORKS = ("node", "nextjs", "vite")


@dataclass
class Apps:
    _store: Store
    _settings: Settings
    _templates: FirstUse
    _egress: SandboxEgress
    _catalog: AppCatalog

    async def create(self, principal: Principal, request: NewApp) -> AppRow:
        await self._check(principal, request)
        row, limit = (
            AppRow(id=new_id("app"), org_id=principal.org_id, created_at=now()),
            self._settings.max_apps_per_org,
        )
        async with self._store.change(principal, lock=f"apps of {principal.org_id}") as change:
            if await _configure(change, row, request) >= limit:
                raise Exhausted(f"An org can have {limit} apps. Delete one first.")
            change.add(row)
            await change.flush()
            await replace_plain(change, row, request.env)
            record(change, row, AppCreated(row.id, **_details(request)))
            await give_to_maker(change, f"app:{row.id}")
        return row

    async def change(self, principal: Principal, row: AppRow, changes: Mapping[str, Any]) -> AppRow:
        """`public` holds at once, and the rest from the next deploy. `env` replaces the plain variables."""

        def merged(row: AppRow) -> NewApp:
            fields = {**row.config, "name": row.name, "public": row.public, **changes}
            return NewApp.parse(**{name: value for name, value in fields.items() if value is not None})

        if unknown := changes.keys() - NewApp.model_fields.keys():
            raise InvalidArgument(f"The field {min(unknown)[:64]!a} is not known.")
        await self._check(principal, merged(row))
        async with self._catalog.editing(principal, row.id) as (change, row):
            request = merged(row)
            await _configure(change, row, request)
            if "env" in changes:
                await replace_plain(change, row, request.env)
            record(change, row, AppChanged(row.id, **_details(request), fields=sorted(changes)))
        return row

    async def template_for(self, principal: Principal, config: AppConfig, *, needs_node: bool = False) -> str:
        """The first template that is as large as the app asks. A template fixes the size of its sandboxes."""
        candidates = ["base", NODE_TEMPLATE]
        if config.template:
            candidates = [NODE_TEMPLATE if config.template == "node" else config.template]
        elif needs_node or config.framework in _NODE_FRAMEWORKS:
            candidates = [NODE_TEMPLATE]
        for name in candidates:
            manifest = manifest_of(await self._templates.resolve(principal, name))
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
                await self._egress.choose(principal, choice)


async def _configure(change: Change, row: AppRow, request: NewApp) -> int:
    """Returns how many other apps the org has."""
    others = select(AppRow.name).where(AppRow.org_id == row.org_id, AppRow.id != row.id)
    if request.name in (names := (await change.scalars(others)).all()):
        raise AlreadyExists(f"The org already has an app called {request.name!r}.", code="app_exists")
    row.name, row.public = request.name, request.public
    row.config = request.model_dump(mode="json", include=set(AppConfig.model_fields))
    return len(names)


def _details(app: NewApp) -> dict[str, Any]:
    return {"name": app.name, "public": app.public, "git_host": urlsplit(app.git_url).hostname}
