"""Deletes an app with its machines, builds, secrets and logs, under one receipt."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import delete, select

from stockade_gateway.apps.deploys import history
from stockade_gateway.apps.tables import AppRow, DeployLogRow, DeployRow, VariableRow
from stockade_gateway.apps.variables import lock_of, still_there
from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.gateway import Gateway
from stockade_gateway.sandboxes.lifecycle import Filter, Sandboxes
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_protos.snapshot.v1.store_pb2 import KIND_SNAPSHOT
from stockade_services.errors import NotFound

_ASKER = ("org_id", "org_slug", "actor_type", "actor_id", "subject", "source_ip", "request_id")
_FROM_DATABASE = "Deleted from the gateway's database."


class AppRemoval:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._locks = gateway.use(Locks)
        self._steps: list[Callable[[str], Awaitable[None]]] = []

    def on_delete(self, step: Callable[[str], Awaitable[None]]) -> None:
        """Have another feature forget an app, by its id. The step may be repeated."""
        self._steps.append(step)

    async def delete(self, principal: Principal, app: AppRow) -> str | None:
        """It stops answering at once. Returns the id of the receipt."""
        async with self._locks.take(lock_of(app.id)):
            async with self._gateway.write(lock=lock_of(app.id)) as session:
                row = await still_there(session, app.id)
                row.deleted_by = {name: getattr(principal, name) for name in _ASKER}
            return await self._locks.carry_out(self._finish(principal, app))

    async def finish_interrupted(self) -> None:
        async with self._gateway.read() as session:
            apps = (await session.scalars(select(AppRow).where(AppRow.deleted_by.is_not(None)))).all()
        for app in apps:
            if app.deleted_by and not self._locks.is_taken(lock_of(app.id)):
                await self._finish(Principal(**app.deleted_by), app)

    async def replay(self, system: Principal, event: Mapping[str, Any]) -> bool:
        """Begin again a deletion that a restored database has not seen. The supervisor finishes it."""
        async with self._gateway.write() as session:
            app = await session.get(AppRow, event["resource"]["id"])
            if app is None or app.org_id != system.org_id or app.deleted_by:
                return False
            app.deleted_by = {name: getattr(system, name) for name in _ASKER}
        return True

    async def forget_org(self, principal: Principal) -> None:
        async with self._gateway.read() as session:
            apps = (await session.scalars(select(AppRow).filter_by(org_id=principal.org_id))).all()
        for app in apps:
            await self._finish(principal, app)

    async def _finish(self, principal: Principal, app: AppRow) -> str | None:
        async with self._gateway.read() as session:
            deploys = await history(session, app.id)
        for step in self._steps:
            await step(app.id)
        ids = {deploy.id for deploy in deploys}
        # Sandboxes and snapshots have receipts of their own. The app's checks them again.
        remains = await self._delete_sandboxes(principal, ids)
        for snapshot_id in sorted({deploy.snapshot_id for deploy in deploys if deploy.snapshot_id}):
            with suppress(NotFound):
                await self._gateway.use(Snapshots).delete(principal, snapshot_id)
            remains += artifacts.bundle(KIND_SNAPSHOT, snapshot_id, label="build", key_owner=snapshot_id)
        async with self._gateway.write(lock=lock_of(app.id)) as session:
            if await session.get(AppRow, app.id) is None:
                return None
            variables = delete(VariableRow).filter_by(app_id=app.id).returning(VariableRow.secret_id)
            remains += [artifacts.data_key(secret) for secret in await session.scalars(variables) if secret]
            own = select(DeployRow.id).filter_by(app_id=app.id)
            await session.execute(delete(DeployLogRow).where(DeployLogRow.deploy_id.in_(own)))
            await session.execute(delete(DeployRow).filter_by(app_id=app.id))
            await session.execute(delete(AppRow).filter_by(id=app.id))
            parts = ("variables", "deploys", "build_logs")
            remains += [artifacts.removed(part, app.id, _FROM_DATABASE) for part in parts]
            deletion_id = await self._gateway.use(Deletions).begin(
                session, principal, resource=("app", app.id), artifacts=remains
            )
            details = {"name": app.name, "deploys": len(ids), "deletion_id": deletion_id}
            await self._gateway.post(principal, "app.deleted", resource=("app", app.id), details=details)
        return deletion_id

    async def _delete_sandboxes(self, principal: Principal, deploy_ids: set[str]) -> list[artifacts.Artifact]:
        sandboxes, remains = self._gateway.use(Sandboxes), []
        for purpose in ("build", "app"):
            for row in await sandboxes.find(principal, Filter(purpose=purpose)):
                if row.labels.get("deploy_id") in deploy_ids:
                    await sandboxes.delete(principal, row.id)
                    remains += [artifacts.machine(row.id, row.host_id)] if row.host_id else []
                    remains += (
                        artifacts.bundle(
                            KIND_SNAPSHOT, row.image_id, label="hibernated_image", key_owner=row.image_id
                        )
                        if row.image_id
                        else []
                    )
        return remains
