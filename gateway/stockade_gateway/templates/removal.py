"""Deletes templates, and takes an image out of storage once nothing refers to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, delete, select

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.deletions.artifacts import bundle
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.history import History
from stockade_gateway.templates.approvals import move
from stockade_gateway.templates.events import ImageRemoved, TemplateDeleted
from stockade_gateway.templates.jobs import RemoveImage
from stockade_gateway.templates.model import UNFINISHED, State
from stockade_gateway.templates.registry import Registry, registry_lock
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.tables import (
    ApprovalPolicyRow,
    BuildLogRow,
    BuildRow,
    CachedStepRow,
    FindingRow,
    GenerationRow,
)
from stockade_protos.host.v1.host_pb2 import RemoveImageRequest
from stockade_protos.snapshot.v1.store_pb2 import KIND_BAKE, KIND_BLOB, KIND_GENERATION
from stockade_services.errors import Conflict, PermissionDenied

_KEEP_BUILDS = timedelta(days=30)


@dataclass
class TemplateRemoval:
    _store: Store
    _settings: Settings
    _orgs: Orgs
    _hosts: Hosts
    _deletions: Deletions
    _history: History
    _registry: Registry

    async def delete(self, principal: Principal, name: str) -> None:
        if not (await self._registry.generations(principal, name))[0].org_id:
            raise PermissionDenied("An official template cannot be deleted. An operator can retire it.")
        async with self._store.change(principal, lock=registry_lock(principal.org_id)) as change:
            if await _is_building(change, BuildRow.name == name):
                raise Conflict(
                    f"{name!r} is being built. Delete it when that has ended.", code="template_building"
                )
            if rows := await self.hide(change, name):
                for row in rows:
                    if row.state == State.APPROVED:
                        move(change, principal, row, State.RETIRED, "", "deleted")
                change.record(
                    TemplateDeleted(name, template=name, generations=[row.id for row in rows[-1000:]])
                )

    async def hide(self, change: Change, name: str) -> Sequence[GenerationRow]:
        """Its builds and cached steps go now, and its images when they can."""
        org_id = change.actor.org_id
        named = select(GenerationRow).filter_by(org_id=org_id, template=name, deleted_at=None)
        rows = (await change.scalars(named.order_by(GenerationRow.created_at))).all()
        for row in rows:
            row.deleted_at, row.awaits_policy = change.now, False
            row.manifest = b"" if row.removed_at else row.manifest
            change.enqueue(RemoveImage(generation=row.id))
        await _delete_builds(change, BuildRow.org_id == org_id, BuildRow.name == name)
        await self._shred_steps(change, CachedStepRow.template == name)
        return rows

    async def collect(self) -> None:
        """Look for the images and cached steps whose time is over."""
        stale = CachedStepRow.used_at < now() - timedelta(days=self._settings.step_cache_days)
        async with self._store.read() as session:
            orgs = (await session.scalars(select(CachedStepRow.org_id).where(stale).distinct())).all()
        if due := await self._due():
            async with self._store.change() as change:
                for row in due:
                    change.enqueue(RemoveImage(generation=row.id), org_id=row.org_id)
        for org_id in orgs:
            async with self._store.change(await self._orgs.system(org_id)) as change:
                await self._shred_steps(change, stale)

    async def run(self, job: RemoveImage) -> None:
        """One that is in use is queued again by `collect`, when it no longer is."""
        for row in await self._due(GenerationRow.id == job.generation):
            await self._remove_from_hosts(row)
            system = await self._orgs.system(row.org_id)
            async with self._store.change(system, lock=registry_lock(row.org_id)) as change:
                still = await change.scalar(
                    select(GenerationRow).filter_by(id=row.id).where(*self._expired())
                )
                if still and row.id not in await self._history.generations_in_use(change):
                    await self.shred(change, still)

    async def shred(self, change: Change, row: GenerationRow) -> None:
        key_owner = row.id if row.org_id else None
        artifacts = [
            *bundle(KIND_GENERATION, row.id, label="template", key_owner=key_owner, hosts=row.hosts),
            *bundle(KIND_BAKE, row.id, label="bake", hosts=row.hosts),
        ]
        row.removed_at, row.awaits_policy = change.now, False
        # The manifest holds the template's environment and commands, which go when the template does.
        row.manifest = b"" if row.deleted_at else row.manifest
        deletion_id = await self._deletions.begin(
            change, change.actor, resource=("generation", row.id), artifacts=artifacts
        )
        change.record(ImageRemoved.of(row, deletion_id=deletion_id))

    async def prune(self, _: datetime) -> None:
        """Builds have a time of their own: the last one tells when a rebake is due."""
        async with self._store.change() as change:
            await _delete_builds(change, BuildRow.ended_at < now() - _KEEP_BUILDS)

    async def forget_org(self, principal: Principal) -> None:
        own = GenerationRow.org_id == principal.org_id
        for row in await self._registry.find(own):
            await self._remove_from_hosts(row)
        async with self._store.change(principal, lock=registry_lock(principal.org_id)) as change:
            if await _is_building(change):
                raise Conflict("A build of the org has yet to end.", code="template_building")
            for row in await change.scalars(select(GenerationRow).where(own).filter_by(removed_at=None)):
                await self.shred(change, row)
            await self._shred_steps(change)
            await _delete_builds(change, BuildRow.org_id == principal.org_id)
            await change.execute(
                delete(FindingRow).where(FindingRow.generation.in_(select(GenerationRow.id).where(own)))
            )
            for table in (GenerationRow, ApprovalPolicyRow):
                await change.execute(delete(table).where(table.org_id == principal.org_id))

    def _expired(self) -> tuple[ColumnElement[bool], ...]:
        old = GenerationRow.state_at < now() - timedelta(days=self._settings.keep_retired_days)
        unwanted = GenerationRow.deleted_at.is_not(None) | (old & (GenerationRow.state != State.APPROVED))
        return GenerationRow.removed_at.is_(None), unwanted

    async def _due(self, *which: ColumnElement[bool]) -> list[GenerationRow]:
        rows = await self._registry.find(*self._expired(), *which)
        in_use = await self._history.generations_in_use() if rows else ()
        return [row for row in rows if row.id not in in_use]

    async def _remove_from_hosts(self, row: GenerationRow) -> None:
        """A host that still runs it refuses, and the host is the truth."""
        await self._hosts.any()
        for host in await self._hosts.open_to(""):
            await host.machines.RemoveImage(RemoveImageRequest(generation=row.id))

    async def _shred_steps(self, change: Change, *which: ColumnElement[bool]) -> None:
        """Only the gateway reads a step, so no host was given one."""
        own = delete(CachedStepRow).filter_by(org_id=change.actor.org_id).where(*which)
        if steps := (await change.scalars(own.returning(CachedStepRow.id))).all():
            artifacts = [
                a for s in steps for a in bundle(KIND_BLOB, s, label="build_step", key_owner=s, hosts=())
            ]
            await self._deletions.begin(
                change, change.actor, resource=("build_cache", steps[0]), artifacts=artifacts
            )


async def _is_building(change: Change, *which: ColumnElement[bool]) -> bool:
    own = select(BuildRow.id).filter_by(org_id=change.actor.org_id)
    return bool(await change.scalar(own.where(BuildRow.status.in_(UNFINISHED), *which)))


async def _delete_builds(change: Change, *which: ColumnElement[bool]) -> None:
    await change.execute(
        delete(BuildLogRow).where(BuildLogRow.build_id.in_(select(BuildRow.id).where(*which)))
    )
    await change.execute(delete(BuildRow).where(*which))
