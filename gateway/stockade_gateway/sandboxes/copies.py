"""Copies of a live sandbox: snapshots and forks."""

import asyncio
import copy
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from datetime import timedelta

from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.access import Access, outlasts_hibernation
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.events import SandboxForked, SandboxPromoted
from stockade_gateway.sandboxes.hooks import Launch
from stockade_gateway.sandboxes.launcher import (
    START_SECONDS,
    Launcher,
    hand_over,
    need_of,
    new_row,
    refuse_break_glass,
)
from stockade_gateway.sandboxes.ledger import expire_snapshot
from stockade_gateway.sandboxes.lifetime import Lifetime
from stockade_gateway.sandboxes.model import SandboxInfo, SnapshotInfo, SnapshotKind, SnapshotStatus
from stockade_gateway.sandboxes.removal import Removal
from stockade_gateway.sandboxes.requests import Filter, ForkRequest, LifecycleChange
from stockade_gateway.sandboxes.snapshots import STORE_SECONDS, Snapshots
from stockade_gateway.sandboxes.tables import SnapshotRow
from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import Conflict, StockadeError
from stockade_services.ids import new_id

TREE_LABEL = "fork_tree_id"


@dataclass(frozen=True)
class Promotion:
    winner: str
    tree_id: str
    deleted: list[str]
    failures: dict[str, str]


@dataclass
class Copies:
    _store: Store
    _locks: Locks
    _orgs: Orgs
    _hosts: Hosts
    _catalog: Catalog
    _removal: Removal
    _launcher: Launcher
    _snapshots: Snapshots
    _access: Access

    @outlasts_hibernation
    async def snapshot(
        self, principal: Principal, sandbox_id: str, name: str | None = None, *, keep_memory: bool = True
    ) -> SnapshotInfo:
        """The sandbox keeps running."""
        refuse_break_glass(principal)
        async with self._removal.racing(principal, sandbox_id):
            return await self._locks.carry_out(self._snapshot(principal, sandbox_id, name, keep_memory))

    @outlasts_hibernation
    async def fork(
        self, principal: Principal, sandbox_id: str, request: ForkRequest, *, tree: bool = False
    ) -> Sequence[SandboxInfo]:
        """All of the children, or none. `tree` labels them as rivals, of which one can be promoted."""
        refuse_break_glass(principal)
        async with self._removal.racing(principal, sandbox_id):
            return await self._locks.carry_out(self._fork(principal, sandbox_id, request, tree))

    async def promote(
        self, principal: Principal, sandbox_id: str, tree_id: str | None, *, cleanup_siblings: bool
    ) -> Promotion:
        """A fork depends on nothing, so all there is to do is to delete its rivals."""
        winner = await self._catalog.get(principal, sandbox_id)
        own_tree = winner.labels.get(TREE_LABEL, "")
        if winner.parent_id is None or (tree_id and tree_id != own_tree):
            raise Conflict(f"The sandbox {winner.id} is not a fork in that tree.", code="not_in_tree")
        promotion = Promotion(winner.id, own_tree, [], {})
        if cleanup_siblings and own_tree:
            rivals = Filter(parent_id=winner.parent_id, metadata={TREE_LABEL: own_tree})
            for rival in await self._catalog.find(principal, rivals):
                if rival.id != winner.id:
                    try:
                        await self._removal.delete(principal, rival.id)
                        promotion.deleted.append(rival.id)
                    except StockadeError as error:
                        promotion.failures[rival.id] = error.message
        await self._store.record(
            principal, SandboxPromoted(winner.id, tree_id=own_tree, deleted=promotion.deleted)
        )
        return promotion

    async def _snapshot(
        self, principal: Principal, sandbox_id: str, name: str | None, keep_memory: bool
    ) -> SnapshotInfo:
        sandbox, host = await self._access.reach(principal, sandbox_id)
        return await self._save(principal, sandbox, host, SnapshotKind.SNAPSHOT, name, keep_memory)

    async def _save(
        self,
        principal: Principal,
        sandbox: SandboxInfo,
        host: Host,
        kind: SnapshotKind,
        name: str | None = None,
        keep_memory: bool = True,
    ) -> SnapshotInfo:
        snapshots, sandbox_id = self._snapshots, sandbox.id
        image_key = await snapshots.image_key(sandbox)
        async with snapshots.storing(principal, sandbox_id, host, kind, name=name) as access:
            call = host_pb2.SnapshotSandboxRequest(
                caller=principal.caller,
                sandbox_id=sandbox_id,
                snapshot=access,
                image_key=image_key,
                disk_only=not keep_memory,
            )
            reply = await host.machines.SnapshotSandbox(call, timeout=STORE_SECONDS)
            async with self._store.change() as change:
                row = await change.get_one(SnapshotRow, access.ref.id, with_for_update=True)
                if row.status == SnapshotStatus.DELETED:
                    raise Conflict("The sandbox was deleted while its snapshot was being taken.")
                row.status, row.size_bytes = SnapshotStatus.READY, reply.snapshot.stored_bytes
                row.compatibility = reply.snapshot.compatibility
                if kind == SnapshotKind.FORK:  # In case this gateway does not live to delete it.
                    expire_snapshot(change, row, now() + timedelta(seconds=2 * START_SECONDS))
        return row

    async def _fork(
        self, principal: Principal, sandbox_id: str, request: ForkRequest, tree: bool
    ) -> Sequence[SandboxInfo]:
        launcher = self._launcher
        parent, home = await self._access.reach(principal, sandbox_id)
        labels = {name: value for name, value in parent.labels.items() if name != TREE_LABEL}
        labels = ForkRequest.parse(metadata=labels | (request.metadata or {})).metadata or {}
        if tree:
            labels[TREE_LABEL] = new_id("tree")
        launches = [
            Launch(
                principal,
                "fork",
                host_pb2.SandboxSpec(id=new_id("sbx"), metadata=labels, purpose=parent.purpose),
                parent.template,
                parent.generation,
                settings=copy.deepcopy(parent.settings),
                from_snapshot=parent.from_snapshot,
                parent_id=parent.id,
            )
            for _ in range(request.count)
        ]
        async with AsyncExitStack() as held:
            for launch in launches:
                await held.enter_async_context(self._locks.take(launch.sandbox_id))
            async with launcher.admitting(launches):
                org = await self._orgs.get(principal.org_id)
                lifetime = (
                    Lifetime.of(parent)
                    .within(org)
                    .changed(LifecycleChange(ttl_seconds=request.ttl_seconds), org)
                )
                for launch in launches:
                    launch.spec.lifetime.CopyFrom(lifetime.message())
                    await launcher.prepare(launch)
                need = replace(
                    need_of(launches[0]),
                    count=request.count,
                    compatibility=home.info.compatibility,
                    near=home.id,
                )
                host = await self._hosts.place(org, need)
                await launcher.enrol(launches, [new_row(launch, lifetime, host) for launch in launches], host)
            async with launcher.starting(launches, host):
                if host.id == home.id:
                    reports = await self._fork_in_place(parent, host, launches)
                else:
                    reports = await self._fork_elsewhere(parent, home, host, launches)
                by_id = {report.id: report for report in reports}
                for launch in launches:
                    await launcher.tell_hooks(launch, host)
                return [await launcher.finish(one, host, by_id[one.sandbox_id], home.id) for one in launches]

    async def _fork_in_place(
        self, parent: SandboxInfo, host: Host, launches: Sequence[Launch]
    ) -> Sequence[host_pb2.Sandbox]:
        call = host_pb2.ForkSandboxRequest(
            caller=launches[0].principal.caller,
            sandbox_id=parent.id,
            children=[launch.spec for launch in launches],
            image=launches[0].image,
        )
        return (await host.machines.ForkSandbox(call, timeout=START_SECONDS)).children

    async def _fork_elsewhere(
        self, parent: SandboxInfo, home: Host, host: Host, launches: Sequence[Launch]
    ) -> Sequence[host_pb2.Sandbox]:
        """The parent's image travels sealed, through the object store."""
        principal, snapshots = launches[0].principal, self._snapshots
        image = await self._save(principal, parent, home, SnapshotKind.FORK)
        try:
            async with self._store.change() as change:
                await hand_over(change, image.id, host)
            access = await snapshots.access(image)

            async def start(launch: Launch) -> host_pb2.Sandbox:
                call = host_pb2.CreateSandboxRequest(
                    caller=principal.caller, spec=launch.spec, image=launch.image, snapshot=access, fork=True
                )
                return (await host.machines.CreateSandbox(call, timeout=START_SECONDS)).sandbox

            reports = await asyncio.gather(*map(start, launches))
        finally:
            await snapshots.discard(principal, image.id, "forked")
        forked = SandboxForked(
            parent.id, children=[one.id for one in reports], from_host=home.id, to_host=host.id
        )
        await self._store.record(principal, forked)
        return reports
