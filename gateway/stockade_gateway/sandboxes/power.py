"""Pause and resume, hibernate and wake."""

from contextlib import suppress
from dataclasses import dataclass

from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.model import OrgInfo
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.catalog import Catalog, gone
from stockade_gateway.sandboxes.entry import Entry
from stockade_gateway.sandboxes.hooks import Launch
from stockade_gateway.sandboxes.jobs import ExpireSandbox, RestartSandbox, UndoWake
from stockade_gateway.sandboxes.launcher import (
    START_SECONDS,
    Launcher,
    hand_over,
    need_of,
    outcome_is_unknown,
)
from stockade_gateway.sandboxes.ledger import Ledger
from stockade_gateway.sandboxes.lifetime import Lifetime
from stockade_gateway.sandboxes.model import SandboxInfo, SnapshotInfo, SnapshotKind, Status
from stockade_gateway.sandboxes.removal import Removal
from stockade_gateway.sandboxes.requests import LifecycleChange
from stockade_gateway.sandboxes.snapshots import STORE_SECONDS, Snapshots
from stockade_gateway.sandboxes.tables import SnapshotRow
from stockade_protos.host.v1 import host_pb2
from stockade_protos.snapshot.v1 import store_pb2
from stockade_services.errors import (
    Conflict,
    DiskFull,
    Exhausted,
    NotFound,
    StockadeError,
    TimedOut,
    Unavailable,
)


@dataclass
class Power:
    _locks: Locks
    _orgs: Orgs
    _hosts: Hosts
    _catalog: Catalog
    _ledger: Ledger
    _removal: Removal
    _launcher: Launcher
    _snapshots: Snapshots
    _entry: Entry

    async def pause(self, principal: Principal, sandbox_id: str) -> SandboxInfo:
        """One that hibernates is left so: it does not run either."""
        await self._catalog.get(principal, sandbox_id)
        async with self._locks.take(sandbox_id):
            row = await self._catalog.get(principal, sandbox_id)
            if row.status == Status.HIBERNATED:
                return row
            host = await self._hosts.wait_for(row.host_id)
            call = host_pb2.PauseSandboxRequest(caller=principal.caller, sandbox_id=sandbox_id)
            try:
                return await self._ledger.observe(host.id, (await host.machines.PauseSandbox(call)).sandbox)
            except (Conflict, NotFound) as refusal:
                return await self._hibernated_already(principal, sandbox_id, host, refusal)

    async def resume(self, principal: Principal, sandbox_id: str, *, keep_memory: bool = True) -> SandboxInfo:
        """Makes it run, whether it was paused or hibernated."""
        row = await self.wake(principal, sandbox_id, keep_memory=keep_memory)
        host = await self._hosts.wait_for(row.host_id)
        call = host_pb2.ResumeSandboxRequest(caller=principal.caller, sandbox_id=sandbox_id)
        return await self._ledger.observe(host.id, (await host.machines.ResumeSandbox(call)).sandbox)

    async def hibernate(
        self,
        principal: Principal,
        sandbox_id: str,
        *,
        reason: str = "client_request",
        stop_clock: bool = False,
        only_on: str | None = None,
        keep_memory: bool = True,
    ) -> SandboxInfo:
        """Its deadline holds meanwhile, unless `stop_clock` or `on_expiry` says otherwise."""
        await self._catalog.get(principal, sandbox_id)
        async with self._removal.racing(principal, sandbox_id):
            return await self._locks.carry_out(
                self._hibernate(principal, sandbox_id, reason, stop_clock, only_on, keep_memory)
            )

    async def wake(
        self,
        principal: Principal,
        sandbox_id: str,
        *,
        ttl_seconds: int | None = None,
        keep_memory: bool = True,
    ) -> SandboxInfo:
        """Harmless when it is awake. `ttl_seconds` is the new deadline of one that was not."""
        await self._entry.admit(principal, sandbox_id)
        async with self._removal.racing(principal, sandbox_id):
            return await self._locks.carry_out(self._wake(principal, sandbox_id, ttl_seconds, keep_memory))

    async def expire(self, job: ExpireSandbox) -> float | None:
        """End a hibernated sandbox that is past its deadline. It has no host to do that."""
        async with self._ledger.editing(job.sandbox_id) as (change, row):
            if row.status != Status.HIBERNATED or row.expires_at is None:
                return None
            if not _is_overdue(row):  # Or a wake is under way, which may yet fail.
                return max(1, (row.expires_at - now()).total_seconds())
            await self._ledger.end_without_host(
                change, row, await self._orgs.system(row.org_id, change), "ttl_expired"
            )
        return None

    async def restart(self, job: RestartSandbox) -> None:
        """After a crash. If it cannot start at all, it waits for its owner, whose request is told why."""
        row = await self._catalog.row(job.sandbox_id)
        if row and row.status == Status.HIBERNATED and row.image_id == job.image_id:
            try:
                await self.wake(await self._orgs.system(row.org_id), row.id)
            except StockadeError as error:
                if isinstance(error, Unavailable | TimedOut | Exhausted | DiskFull) or error.retry_after:
                    raise

    async def undo_wake(self, job: UndoWake) -> None:
        """A guest that could not be made ready must not run on. Hibernating it again loses nothing."""
        async with self._locks.take(job.sandbox_id):
            await self._put_back(job)

    async def _put_back(self, job: UndoWake) -> None:
        row = await self._catalog.row(job.sandbox_id)
        if row and row.host_id and not row.ended and row.revision == job.revision:
            system, host = await self._orgs.system(row.org_id), await self._hosts.wait_for(row.host_id)
            await self._save(system, row, host, "wake_failed", job.stop_clock)

    async def _hibernate(
        self,
        principal: Principal,
        sandbox_id: str,
        reason: str,
        stop_clock: bool,
        only_on: str | None,
        keep_memory: bool,
    ) -> SandboxInfo:
        async with self._locks.take(sandbox_id):
            row = await self._catalog.get(principal, sandbox_id)
            if row.status == Status.HIBERNATED or only_on not in (None, row.host_id):
                return row
            host = await self._hosts.wait_for(row.host_id)
            try:
                row = await self._save(principal, row, host, reason, stop_clock, keep_memory)
            except (Conflict, NotFound) as refusal:
                row = await self._hibernated_already(principal, sandbox_id, host, refusal)
            await self._removal.settle_soon(sandbox_id)
            return row

    async def _save(
        self,
        principal: Principal,
        row: SandboxInfo,
        host: Host,
        reason: str,
        stop_clock: bool,
        keep_memory: bool = True,
    ) -> SandboxInfo:
        if reason in ("idle", "ttl_expired"):
            keep_memory = row.settings.get("keep_memory", True)
        call = host_pb2.HibernateSandboxRequest(
            caller=principal.caller,
            sandbox_id=row.id,
            image_key=await self._snapshots.image_key(row),
            reason=reason,
            disk_only=not keep_memory,
        )
        kept = stop_clock or row.on_expiry == "hibernate"
        async with self._snapshots.storing(
            principal, row.id, host, SnapshotKind.HIBERNATION, kept=kept
        ) as image:
            call.snapshot.CopyFrom(image)
            reply = await host.machines.HibernateSandbox(call, timeout=STORE_SECONDS)
            async with self._ledger.editing(row.id) as (change, row):
                await self._ledger.apply(change, row, host.id, reply.sandbox)
                stored = await change.get_one(SnapshotRow, image.ref.id)
                stored.size_bytes, stored.compatibility = (
                    reply.snapshot.stored_bytes,
                    reply.snapshot.compatibility,
                )
            if row.ended:
                raise gone(row)
        return row

    async def _hibernated_already(
        self, principal: Principal, sandbox_id: str, host: Host, refusal: Conflict | NotFound
    ) -> SandboxInfo:
        """Raises the host's refusal, unless its cause is an earlier hibernation whose answer was lost."""
        if refusal.code not in ("sandbox_hibernated", "sandbox_not_found"):
            raise refusal
        call = host_pb2.GetSandboxRequest(caller=principal.caller, sandbox_id=sandbox_id)
        with suppress(NotFound):  # The host forgets it once a gateway has heard.
            await self._ledger.observe(host.id, (await host.machines.GetSandbox(call)).sandbox)
        row = await self._catalog.get(principal, sandbox_id)
        if row.status == Status.HIBERNATED:
            return row
        if refusal.code == "sandbox_hibernated":
            message = f"Sandbox {sandbox_id} is still going into hibernation. Try again shortly."
            raise Unavailable(message, code="sandbox_hibernating", retry_after=1)
        raise refusal

    async def _wake(
        self, principal: Principal, sandbox_id: str, ttl_seconds: int | None, keep_memory: bool
    ) -> SandboxInfo:
        async with self._locks.take(sandbox_id):
            row = await self._catalog.get(principal, sandbox_id)
            if row.status != Status.HIBERNATED:
                return row
            if _is_overdue(row):
                await self.expire(ExpireSandbox(sandbox_id=sandbox_id))
                raise gone(await self._catalog.get(principal, sandbox_id, ended=True))
            if row.unsettled:
                await self._removal.settle(sandbox_id)
                row = await self._catalog.get(principal, sandbox_id)
            launch = Launch(
                principal,
                "wake",
                host_pb2.SandboxSpec(id=row.id, metadata=row.labels, purpose=row.purpose),
                row.template,
                row.generation,
                settings=dict(row.settings),
                from_snapshot=row.from_snapshot,
                parent_id=row.parent_id,
            )
            async with self._launcher.admitting([launch]):
                try:
                    host, image, access = await self._assign_host(launch, row, ttl_seconds)
                except StockadeError:
                    # Its host may just have reported a wake whose answer was lost, which deletes the image.
                    if (row := await self._catalog.get(principal, sandbox_id)).status != Status.HIBERNATED:
                        return row
                    raise
            call = host_pb2.CreateSandboxRequest(
                caller=principal.caller,
                spec=launch.spec,
                image=launch.image,
                snapshot=access,
                wake=True,
                disk_only=not keep_memory,
            )
            report = await self._restore(launch, host, call)
            launch.booted = bool(report.memory_lost)
            try:
                await self._launcher.tell_hooks(launch, host)
            except Exception:
                undo = UndoWake(sandbox_id=sandbox_id, revision=report.revision, stop_clock=image.kept)
                async with self._ledger.editing(sandbox_id, principal) as (change, row):
                    await self._ledger.apply(change, row, host.id, report)
                    change.enqueue(undo)
                with suppress(StockadeError):  # The job tries again.
                    await self._put_back(undo)
                raise
            return await self._launcher.finish(launch, host, report, image.host_id)

    async def _assign_host(
        self, launch: Launch, row: SandboxInfo, ttl_seconds: int | None
    ) -> tuple[Host, SnapshotInfo, store_pb2.Access]:
        image = await self._snapshots.row(row.image_id or "")
        assert image, "A hibernated sandbox has an image."
        org = await self._orgs.get(row.org_id)
        lifetime = _set_lifetime(launch, org, row, image, ttl_seconds)
        access = await self._snapshots.access(image)
        await self._launcher.prepare(launch)
        # After a wake whose outcome is unknown, asking another host could make two of it.
        host = await (
            self._hosts.wait_for(row.host_id)
            if row.host_id
            else self._hosts.place(org, need_of(launch, image))
        )
        async with self._ledger.editing(row.id) as (change, row):
            if row.ended:
                raise gone(row)
            await self._launcher.readmit(change, row)
            launch.spec.dedicated_host = await self._hosts.claim(change, host, row.org_id)
            await hand_over(change, image.id, host)
            row.host_id, row.settings = host.id, launch.settings
            if host.id != image.host_id:
                row.revision = 0  # Revisions compare only within one host.
            lifetime.store(row)
        return host, image, access

    async def _restore(
        self, launch: Launch, host: Host, call: host_pb2.CreateSandboxRequest
    ) -> host_pb2.Sandbox:
        try:
            return (await host.machines.CreateSandbox(call, timeout=START_SECONDS)).sandbox
        except Exception as error:
            if not outcome_is_unknown(error):
                async with self._ledger.editing(launch.sandbox_id) as (_, row):
                    if row.status == Status.HIBERNATED:
                        row.host_id = None
                await self._launcher.undo([launch])
            raise


def _is_overdue(row: SandboxInfo) -> bool:
    return row.host_id is None and row.expires_at is not None and row.expires_at <= now()


def _set_lifetime(
    launch: Launch, org: OrgInfo, row: SandboxInfo, image: SnapshotInfo, ttl_seconds: int | None
) -> Lifetime:
    """A wake gets the TTL that is asked for, a fresh one if its clock was stopped, or what is left."""
    lifetime = Lifetime.of(row)
    if ttl_seconds:
        lifetime = lifetime.changed(LifecycleChange.parse(ttl_seconds=ttl_seconds), org)
    elif image.kept or row.persistent:
        lifetime = lifetime.within(org)
    launch.spec.lifetime.CopyFrom(lifetime.message())
    if row.expires_at and not (ttl_seconds or image.kept):
        launch.spec.lifetime.ttl_ms = max(1, int((row.expires_at - now()).total_seconds() * 1000))
    return lifetime
