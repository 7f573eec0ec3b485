"""Deletes an app with its machines, builds, secrets and logs, and clears away what no deploy needs."""

import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain

from sqlalchemy import delete, update

from stockade_gateway.apps.catalog import AppCatalog, history
from stockade_gateway.apps.deploys import erase_deploys
from stockade_gateway.apps.events import AppDeleted
from stockade_gateway.apps.jobs import DeleteApp, TidyApp, jobs_of
from stockade_gateway.apps.proxy import Traffic
from stockade_gateway.apps.settings import Settings
from stockade_gateway.apps.tables import AppRow, DeployRow, VariableRow
from stockade_gateway.core.change import Change
from stockade_gateway.core.jobs import Jobs
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.artifacts import Artifact
from stockade_gateway.deletions.receipts import Receipts
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.grants.rows import take
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes import model as sandboxes
from stockade_gateway.sandboxes.lifecycle import Filter, Sandboxes
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_protos.snapshot.v1.store_pb2 import KIND_SNAPSHOT
from stockade_services.errors import NotFound, StockadeError, Unavailable

APP_MACHINES = "app_machines"
_FROM_DATABASE = "Deleted from the gateway's database."
_LONGEST_DRAINS = 20


class AppDeletionSteps(list[Callable[[Change, str], Awaitable[None]]]):
    """How the packages above forget an app, by its id, in the change that deletes it."""


@dataclass
class AppRemoval:
    _settings: Settings
    _jobs: Jobs
    _orgs: Orgs
    _deletions: Deletions
    _receipts: Receipts
    _sandboxes: Sandboxes
    _snapshots: Snapshots
    _catalog: AppCatalog
    _traffic: Traffic
    _steps: AppDeletionSteps

    async def delete(self, principal: Principal, app_id: str) -> str:
        """It stops answering at once. Returns the id of the receipt."""
        deletion_id, machines = await self.begin(principal, app_id)
        with suppress(StockadeError):  # Spares the caller a wait for the deletion's job.
            await self.remove_machines(principal, machines)
        return deletion_id

    async def begin(self, principal: Principal, app_id: str) -> tuple[str, Artifact]:
        async with self._catalog.editing(principal, app_id) as (change, app):
            deploys = await history(change, app.id)
            ids, builds = (
                [each.id for each in deploys],
                sorted({each.snapshot_id or "" for each in deploys} - {""}),
            )
            named = {"deploys": " ".join(ids), "builds": " ".join(builds)}
            parts = [Artifact(type=APP_MACHINES, of="app", id=app.id, arguments=named)]
            for build in builds:  # Its own receipt waits for the hosts that had it. The app's checks again.
                parts += artifacts.bundle(KIND_SNAPSHOT, build, label="build", key_owner=build, hosts=())
            variables = delete(VariableRow).filter_by(app_id=app.id).returning(VariableRow.secret_id)
            parts += [artifacts.data_key(secret) for secret in await change.scalars(variables) if secret]
            parts += [
                artifacts.removed(of, app.id, _FROM_DATABASE) for of in ("variables", "deploys", "build_logs")
            ]
            for step in self._steps:
                await step(change, app.id)
            for job in jobs_of(app.id):
                change.cancel(job)
            await erase_deploys(change, ids)
            await take(change, "resource_deleted", resource=f"app:{app.id}")
            await change.delete(app)
            deletion_id = await self._deletions.begin(
                change, principal, resource=("app", app.id), artifacts=parts
            )
            change.record(AppDeleted(app.id, name=app.name, deploys=len(ids), deletion_id=deletion_id))
        return deletion_id, parts[0]

    async def finish_begun(self, job: DeleteApp) -> None:
        with suppress(NotFound):
            await self.begin(Principal(**json.loads(job.asked_by)), job.app_id)

    async def forget_org(self, principal: Principal) -> None:
        for app in await self._catalog.find(principal):
            await self.begin(principal, app.id)

    async def remove_machines(self, principal: Principal, artifact: Artifact) -> str:
        # Asked first, as a job that is still running could start another.
        busy = any([await self._jobs.pending(job) for job in jobs_of(artifact.id)])
        deploys, builds = (artifact.arguments[name].split() for name in ("deploys", "builds"))
        had = await self._machines(principal, deploys, tuple(sandboxes.Status))
        for sandbox in had:
            if not sandbox.ended:
                await self._sandboxes.delete(principal, sandbox.id)
        for build in builds:
            with suppress(NotFound):
                await self._snapshots.delete(principal, build)
        pending = {*builds, *(each.id for each in had)}.intersection(
            await self._receipts.pending(principal.org_id)
        )
        if busy or pending or any(each.unsettled for each in had):
            raise Unavailable("The deletion of one of its machines or builds is still pending.")
        return f"Its machines ({len(had)}) and builds ({len(builds)}) are deleted, with complete receipts."

    async def tidy(self, job: TidyApp) -> float | None:
        app, _ = await self._catalog.with_live_deploy(job.app_id)
        if app is None:
            return None
        system, draining = await self._orgs.system(app.org_id), False
        alive = await self._machines(
            system, [each.id for each in await self._catalog.deploys(app.id)], sandboxes.ALIVE
        )
        # Read again, so that each sandbox is judged by a row at least as new as itself.
        deploys = {each.id: each for each in await self._catalog.deploys(app.id)}
        await self._drop_old_builds(system, app, list(deploys.values()))
        for sandbox in alive:
            deploy = deploys.get(sandbox.labels["deploy_id"])
            if deploy and self._is_draining(deploy, sandbox):
                draining = True
            elif deploy and not _is_needed(deploy, sandbox):
                build = await self._snapshots.row(deploy.snapshot_id or "")
                keep = bool(build and build.sandbox_id == sandbox.id)
                await self._sandboxes.delete(system, sandbox.id, keep_snapshots=keep)
        return min(self._settings.drain_seconds, 2) if draining else None

    async def _machines(
        self, principal: Principal, deploy_ids: list[str], statuses: Sequence[str]
    ) -> list[SandboxInfo]:
        found = [
            await self._sandboxes.find(principal, Filter(statuses, purpose=each)) for each in ("build", "app")
        ]
        return [sandbox for sandbox in chain(*found) if sandbox.labels.get("deploy_id") in deploy_ids]

    def _is_draining(self, deploy: DeployRow, sandbox: SandboxInfo) -> bool:
        seconds = self._settings.drain_seconds * (
            _LONGEST_DRAINS if self._traffic.in_flight[sandbox.id] else 1
        )
        served_until = deploy.ended_at if deploy.sandbox_id == sandbox.id else None
        return served_until is not None and now() < served_until + timedelta(seconds=seconds)

    async def _drop_old_builds(self, system: Principal, app: AppRow, deploys: list[DeployRow]) -> None:
        """Each app keeps the builds of its last few deploys. A rollback past those builds again."""
        served = [each for each in deploys if each.live_at and each.snapshot_id][: self._settings.keep_builds]
        needed = {each.snapshot_id for each in deploys if each in served or not each.ended_at}
        for build in filter(None, {each.snapshot_id for each in deploys} - needed):
            with suppress(NotFound):
                await self._snapshots.delete(system, build)
            async with self._catalog.editing(system, app.id) as (change, _):
                await change.execute(
                    update(DeployRow).filter_by(app_id=app.id, snapshot_id=build).values(snapshot_id=None)
                )


def _is_needed(deploy: DeployRow, sandbox: SandboxInfo) -> bool:
    """It has the traffic, or belongs to the attempt that is under way."""
    starting = deploy.sandbox_id is None and sandbox.labels.get("attempt") == str(deploy.attempt)
    return not deploy.ended_at and (starting or deploy.sandbox_id == sandbox.id)
