"""The steps that every start of a machine shares: a create, a fork and a wake."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.hosts.placement import Need
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.identity.usage import Usage
from stockade_gateway.sandboxes.catalog import gone
from stockade_gateway.sandboxes.events import SandboxMoved, SandboxRefused
from stockade_gateway.sandboxes.hooks import Hooks, Launch
from stockade_gateway.sandboxes.ledger import Ledger
from stockade_gateway.sandboxes.lifetime import Lifetime
from stockade_gateway.sandboxes.model import SandboxInfo, SnapshotInfo, SnapshotStatus, Status
from stockade_gateway.sandboxes.removal import Removal
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotRow
from stockade_gateway.sandboxes.usage import to_create, to_run
from stockade_protos.host.v1 import host_pb2
from stockade_services import disk
from stockade_services.errors import Exhausted, NotFound, PermissionDenied, StockadeError
from stockade_services.keys import new_key

START_SECONDS = 900.0
"""A first start from an image includes its bake."""
_ENV_KEY = "env_key"
_INCONCLUSIVE = ("hostd_unavailable", "timeout", "internal", "cleanup_pending")


def outcome_is_unknown(error: Exception) -> bool:
    """Whether the host may have done what was asked, although the call failed."""
    return not isinstance(error, StockadeError) or error.code in _INCONCLUSIVE


def refuse_break_glass(principal: Principal) -> None:
    if principal.break_glass:
        raise PermissionDenied(
            "A break-glass key reaches sandboxes that exist. It makes no new ones and no copies.",
            code="break_glass_only",
        )


def need_of(launch: Launch, source: SnapshotInfo | None = None) -> Need:
    need = Need(launch.cpu, launch.memory_mb, launch.generation)
    return replace(need, compatibility=source.compatibility, near=source.host_id) if source else need


async def hand_over(change: Change, snapshot_id: str, host: Host) -> None:
    """Before a host gets a snapshot's key, so that the snapshot's deletion waits for that host."""
    row = await change.get_one(SnapshotRow, snapshot_id, with_for_update=True)
    if row.status != SnapshotStatus.READY:
        raise NotFound("The snapshot has just been deleted.", code="snapshot_not_found")
    if row.hosts is not None and host.id not in row.hosts:
        row.hosts = [*row.hosts, host.id]


def new_row(launch: Launch, lifetime: Lifetime, host: Host) -> SandboxRow:
    row = SandboxRow(
        id=launch.sandbox_id,
        org_id=launch.principal.org_id,
        purpose=launch.spec.purpose,
        status=Status.CREATING,
        template=launch.template,
        generation=launch.generation,
        cpu=launch.cpu,
        memory_mb=launch.memory_mb,
        disk_mb=launch.disk_mb,
        labels=dict(launch.spec.metadata),
        settings=launch.settings,
        from_snapshot=launch.from_snapshot,
        parent_id=launch.parent_id,
        host_id=host.id,
        revision=0,
        reboots=0,
        timings_ms={},
        created_at=now(),
        unsettled=False,
    )
    lifetime.store(row)
    return row


@dataclass
class Launcher:
    _store: Store
    _orgs: Orgs
    _hosts: Hosts
    _ledger: Ledger
    _removal: Removal
    _hooks: Hooks
    _usage: Usage

    @asynccontextmanager
    async def admitting(self, launches: Sequence[Launch]) -> AsyncIterator[None]:
        """Covers all that comes before a host is asked. A refusal is recorded and leaves nothing."""
        try:
            yield
        except Exception as error:
            await self.undo(launches)
            await self._record_refusal(launches[0], error)
            raise

    async def prepare(self, launch: Launch) -> None:
        disk.require_space()
        for hook in self._hooks:
            await hook.prepare(launch)
        # A host keeps the environment for a boot from disk, and the gateway only the key to it.
        if launch.env or _ENV_KEY in launch.settings:
            launch.spec.env_key = bytes.fromhex(launch.settings.setdefault(_ENV_KEY, new_key().hex()))
        if not launch.image.manifest:
            raise PermissionDenied(
                f"The template '{launch.template}' is not in the registry.", code="template_not_approved"
            )

    async def enrol(self, launches: Sequence[Launch], rows: Sequence[SandboxRow], host: Host) -> None:
        """The rows come first, so that no machine ever exists without one."""
        org_id = rows[0].org_id
        async with self._store.change(lock=f"sandboxes {org_id}") as change:
            if (await self._orgs.within(change, org_id)).terminated_at:
                raise PermissionDenied("This org has been terminated.", code="org_terminated")
            await self._usage.require(change, org_id, to_create(rows))
            dedicated = await self._hosts.claim(change, host, org_id)
            if launches[0].origin == "snapshot" and launches[0].from_snapshot:
                await hand_over(change, launches[0].from_snapshot, host)
            change.add_all(rows)
        for launch in launches:
            launch.spec.dedicated_host = dedicated

    async def readmit(self, change: Change, row: SandboxInfo) -> None:
        """Before a sandbox that hibernates is given a host."""
        if row.host_id is None:
            await self._usage.require(change, row.org_id, to_run([row]))

    @asynccontextmanager
    async def starting(self, launches: Sequence[Launch], host: Host) -> AsyncIterator[None]:
        """Covers the start of sandboxes that are enrolled. A failure leaves none of them."""
        try:
            yield
        except Exception as error:
            for launch in launches:
                await self._removal.abandon(launch.principal, launch.sandbox_id, host)
            await self.undo(launches)
            if isinstance(error, Exhausted):
                await self._record_refusal(launches[0], error)
            raise

    async def tell_hooks(self, launch: Launch, host: Host) -> None:
        for hook in self._hooks:
            await hook.started(launch, host)

    async def finish(
        self, launch: Launch, host: Host, report: host_pb2.Sandbox, from_host: str | None = None
    ) -> SandboxInfo:
        async with self._ledger.editing(report.id, launch.principal) as (change, row):
            await self._ledger.apply(change, row, host.id, report)
            if from_host not in (
                None,
                host.id,
            ):  # The host's own record of a wake or a fork names only itself.
                moved = SandboxMoved.of(row, from_host=from_host, to_host=host.id, parent_id=row.parent_id)
                change.record(moved, reason=launch.origin)
        if row.ended:
            raise gone(row)
        return row

    async def undo(self, launches: Sequence[Launch]) -> None:
        for launch in launches:
            await launch.undo.aclose()

    async def _record_refusal(self, launch: Launch, error: Exception) -> None:
        if isinstance(error, StockadeError):
            refused = SandboxRefused(
                launch.sandbox_id,
                origin=launch.origin,
                from_snapshot=launch.from_snapshot,
                parent_id=launch.parent_id,
                image=(launch.template, launch.generation),
            )
            denied = error.http_status < 500
            await self._store.record(
                launch.principal, refused, status="denied" if denied else "failed", reason=error.code
            )
