"""Deletes templates, and takes an image out of storage once nothing refers to it."""

from datetime import timedelta

from sqlalchemy import ColumnElement, delete, exists, or_, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.deletions.artifacts import bundle
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.sandboxes.model import ALIVE, SnapshotStatus
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotRow
from stockade_gateway.templates.approvals import Approvals, system
from stockade_gateway.templates.builds import UNFINISHED, Builds
from stockade_gateway.templates.model import State
from stockade_gateway.templates.registry import Registry, is_official
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.tables import (
    BuildLogRow,
    BuildRow,
    CachedStepRow,
    FindingRow,
    GenerationRow,
    PolicyRow,
)
from stockade_protos.host.v1.host_pb2 import RemoveImageRequest
from stockade_protos.snapshot.v1.store_pb2 import KIND_BAKE, KIND_BLOB, KIND_GENERATION
from stockade_services.errors import Conflict, PermissionDenied

_KEEP_BUILDS = timedelta(days=30)
_UNREFERENCED = (
    ~exists().where(SandboxRow.status.in_(ALIVE), SandboxRow.generation == GenerationRow.id),
    ~exists().where(SnapshotRow.status != SnapshotStatus.DELETED, SnapshotRow.generation == GenerationRow.id),
)


class TemplateRemoval:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._settings = gateway.configured(Settings)

    async def delete(self, principal: Principal, name: str) -> None:
        rows = await self._gateway.use(Registry).generations(principal, name)
        if is_official(name):
            raise PermissionDenied("An official template cannot be deleted. An operator can retire it.")
        its_builds = (BuildRow.org_id == principal.org_id, BuildRow.name == name)
        if await self._gateway.use(Builds).find(*its_builds, BuildRow.status.in_(UNFINISHED)):
            raise Conflict(
                f"{name!r} is being built. Delete it when that has ended.", code="template_building"
            )
        generations = [row.id for row in rows]
        async with self._gateway.write(lock="generations") as session:
            hide = update(GenerationRow).where(GenerationRow.id.in_(generations))
            await session.execute(hide.values(deleted_at=now(), awaits_policy=False))
            await _delete_builds(session, *its_builds)
            its_steps = (CachedStepRow.org_id == principal.org_id, CachedStepRow.template == name)
            await self._shred_steps(session, principal, *its_steps)
        for row in rows:
            if row.state == State.APPROVED:
                await self._gateway.use(Approvals).move(principal, row, State.RETIRED, "", method="deleted")
        details = {"template": name, "generations": generations[-1000:]}
        await self._gateway.post(principal, "template.deleted", resource=("template", name), details=details)

    async def collect(self) -> None:
        """Remove the images, cached steps and build logs whose time is over."""
        old = GenerationRow.state_at < now() - timedelta(days=self._settings.keep_retired_days)
        due = (
            GenerationRow.removed_at.is_(None),
            or_(GenerationRow.deleted_at.is_not(None), old & (GenerationRow.state != State.APPROVED)),
            *_UNREFERENCED,
        )
        for row in await self._gateway.use(Registry).find(*due):
            try:
                await self._remove_from_hosts(row)
            except Conflict:
                continue  # A host still runs it, and the host is the truth.
            await self._remove(row, due)

        stale = CachedStepRow.used_at < now() - timedelta(days=self._settings.step_cache_days)
        async with self._gateway.read() as session:
            orgs = (await session.scalars(select(CachedStepRow.org_id).where(stale).distinct())).all()
        for org_id in orgs:
            principal = await system(self._gateway, org_id)
            async with self._gateway.write(lock="generations") as session:
                await self._shred_steps(session, principal, stale, CachedStepRow.org_id == org_id)
        if await self._gateway.use(Builds).find(ended_long_ago := BuildRow.ended_at < now() - _KEEP_BUILDS):
            async with self._gateway.write() as session:
                await _delete_builds(session, ended_long_ago)

    async def forget_org(self, principal: Principal) -> None:
        """Its bundles and keys are shredded with the org's others."""
        org_id = principal.org_id
        if await self._gateway.use(Builds).find(BuildRow.org_id == org_id, BuildRow.status.in_(UNFINISHED)):
            raise Conflict("A build of the org has yet to end.", code="template_building")
        for row in await self._gateway.use(Registry).find(GenerationRow.org_id == org_id):
            await self._remove_from_hosts(row)
        async with self._gateway.write() as session:
            own = select(GenerationRow.id).where(GenerationRow.org_id == org_id)
            await session.execute(delete(FindingRow).where(FindingRow.generation.in_(own)))
            await _delete_builds(session, BuildRow.org_id == org_id)
            for table in (GenerationRow, CachedStepRow, PolicyRow):
                await session.execute(delete(table).where(table.org_id == org_id))

    async def _remove_from_hosts(self, row: GenerationRow) -> None:
        await self._gateway.use(Hosts).any()
        for host in self._gateway.use(Hosts).all():
            if host.connected:
                await host.machines.RemoveImage(RemoveImageRequest(generation=row.id))

    async def _remove(self, row: GenerationRow, still_due: tuple[ColumnElement[bool], ...]) -> None:
        principal = await system(self._gateway, row.org_id)
        artifacts = [
            *bundle(KIND_GENERATION, row.id, label="template", key_owner=row.id if row.org_id else None),
            *bundle(KIND_BAKE, row.id, label="bake"),
        ]
        # The manifest holds the template's environment and commands, which go when the template does.
        values = {"removed_at": now(), "awaits_policy": False} | ({"manifest": b""} if row.deleted_at else {})
        async with self._gateway.write(lock="generations") as session:
            mark = update(GenerationRow).where(GenerationRow.id == row.id, *still_due).values(values)
            if not await session.scalar(mark.returning(GenerationRow.id)):
                return
            deletion_id = await self._gateway.use(Deletions).begin(
                session, principal, resource=("generation", row.id), artifacts=artifacts
            )
        details = {"template": row.template, "generation": row.id, "deletion_id": deletion_id}
        await self._gateway.post(
            principal, "template.removed", resource=("generation", row.id), details=details
        )

    async def _shred_steps(
        self, session: AsyncSession, principal: Principal, *which: ColumnElement[bool]
    ) -> None:
        steps = (await session.scalars(delete(CachedStepRow).where(*which).returning(CachedStepRow.id))).all()
        if steps:
            artifacts = [
                a for step in steps for a in bundle(KIND_BLOB, step, label="build_step", key_owner=step)
            ]
            await self._gateway.use(Deletions).begin(
                session, principal, resource=("build_cache", steps[0]), artifacts=artifacts
            )


async def _delete_builds(session: AsyncSession, *which: ColumnElement[bool]) -> None:
    await session.execute(
        delete(BuildLogRow).where(BuildLogRow.build_id.in_(select(BuildRow.id).where(*which)))
    )
    await session.execute(delete(BuildRow).where(*which))
