"""Redoes what was taken from apps, after a restore. The log names what changed, and never holds a value."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import select

from stockade_gateway.apps.catalog import AppCatalog
from stockade_gateway.apps.removal import AppRemoval
from stockade_gateway.apps.tables import AppRow, DeployRow, VariableRow
from stockade_gateway.apps.variables import Variables
from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import Handler, Logged, Lost, Replayer, occurred_at
from stockade_services.errors import NotFound

Redo = Callable[[Change, AppRow, dict[str, Any]], Awaitable[bool | Lost]]


@dataclass
class AppReplay(Replayer):
    _catalog: AppCatalog
    _variables: Variables
    _removal: AppRemoval

    def handlers(self) -> Mapping[str, Handler]:
        return {
            "app.deleted": self._deleted,
            "app.changed": partial(self._unless_reflected, self._settings),
            "app.env_changed": partial(self._unless_reflected, self._environment),
            "app.deployed": partial(self._unless_reflected, self._deployed),
        }

    async def _deleted(self, system: Principal, event: Logged) -> bool:
        with suppress(NotFound):
            return bool(await self._removal.begin(system, event["resource"]["id"]))
        return False

    async def _unless_reflected(self, redo: Redo, system: Principal, event: Logged) -> bool | Lost:
        with suppress(NotFound):
            async with self._catalog.editing(system, event["resource"]["id"]) as (change, app):
                if occurred_at(event) > (app.changed_at or app.created_at):
                    return await redo(change, app, event["details"])
        return False

    async def _settings(self, change: Change, app: AppRow, details: dict[str, Any]) -> bool | Lost:
        app.public = app.public and details["public"]
        lost = [name for name in details["fields"] if name != "public" or app.public != details["public"]]
        closed = {name: "deny-all" for name in ("egress", "build_egress") if name in lost}
        app.config = app.config | closed
        for deploy in await change.scalars(select(DeployRow).filter_by(app_id=app.id, ended_at=None)):
            deploy.config = deploy.config | closed
        until_then = f" Until then {' and '.join(closed)} is deny-all." if closed else ""
        return not lost or _lost(change, app, f"had {', '.join(lost)} changed. Set that again.{until_then}")

    async def _environment(self, change: Change, app: AppRow, details: dict[str, Any]) -> bool | Lost:
        if "removed" in details:
            return await self._variables.remove(change, app, details["removed"])
        names, held = details["set"], select(VariableRow).filter_by(app_id=app.id)
        replaced = await change.scalars(held.where(VariableRow.key.in_(names)))
        if scopes := {row.key: row.scope for row in replaced if row.value is None or details["secret"]}:
            await self._variables.remove(change, app, list(scopes))
            change.add_all(VariableRow(app_id=app.id, key=key, scope=scope) for key, scope in scopes.items())
        until_then = f" Until then it cannot start, as {', '.join(scopes)} is disabled." if scopes else ""
        return _lost(change, app, f"had the variables {', '.join(names)} set. Set them again.{until_then}")

    async def _deployed(self, change: Change, app: AppRow, details: dict[str, Any]) -> bool | Lost:
        is_known = bool(await change.get(DeployRow, details["deploy_id"]))
        return not is_known and _lost(change, app, f"had {details['git_commit']} deployed. Deploy it again.")


def _lost(change: Change, app: AppRow, what: str) -> Lost:
    return Lost(f"The app {app.name} of {change.actor.org_slug} has since {what}")
