"""The steps that every start of a machine shares: a create, a fork and a wake."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from sqlalchemy import func, select

from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.placement import Need
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.principal import Principal
from stockade_gateway.identity.tables import OrgRow
from stockade_gateway.sandboxes.catalog import gone
from stockade_gateway.sandboxes.hooks import Launch
from stockade_gateway.sandboxes.ledger import Ledger, sandbox_event
from stockade_gateway.sandboxes.lifetime import Lifetime
from stockade_gateway.sandboxes.removal import Removal
from stockade_gateway.sandboxes.tables import ALIVE, SandboxRow, SnapshotRow, Status
from stockade_gateway.tables import now
from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import Exhausted, PermissionDenied, StockadeError
from stockade_services.events import new_event

START_SECONDS = 900.0
"""A first start from an image includes its bake."""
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


def need_of(launch: Launch, source: SnapshotRow | None = None) -> Need:
    need = Need(launch.cpu, launch.memory_mb, launch.generation)
    return replace(need, compatibility=source.compatibility, near=source.host_id) if source else need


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
        timings_ms={},
        created_at=now(),
        unsettled=False,
    )
    lifetime.store(row)
    return row


class Launcher:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._ledger = gateway.use(Ledger)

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
        for hook in self._gateway.hooks:
            await hook.prepare(launch)
        if not launch.image.manifest:
            raise PermissionDenied(
                f"The template '{launch.template}' is not in the registry.", code="template_not_approved"
            )

    async def enrol(self, launches: Sequence[Launch], rows: Sequence[SandboxRow], host: Host) -> None:
        """The rows come first, so that no machine ever exists without one."""
        org_id = rows[0].org_id
        alive = select(func.count()).where(SandboxRow.org_id == org_id, SandboxRow.status.in_(ALIVE))
        limits = select(OrgRow.max_sandboxes, OrgRow.terminated_at, alive.scalar_subquery()).filter_by(
            id=org_id
        )
        async with self._gateway.write(lock=f"sandboxes {org_id}") as session:
            most, terminated_at, count = (await session.execute(limits)).one()
            if terminated_at:
                raise PermissionDenied("This org has been terminated.", code="org_terminated")
            if count + len(rows) > most:
                raise Exhausted(
                    f"This org has {count} sandboxes and may have {most}. "
                    "Delete some, or ask an operator to raise max_sandboxes.",
                    code="sandbox_quota",
                    retry_after=1,
                )
            dedicated = await self._gateway.use(Hosts).claim(session, host, org_id)
            session.add_all(rows)
        for launch in launches:
            launch.spec.dedicated_host = dedicated

    @asynccontextmanager
    async def starting(self, launches: Sequence[Launch], host: Host) -> AsyncIterator[None]:
        """Covers the start of sandboxes that are enrolled. A failure leaves none of them."""
        try:
            yield
        except Exception as error:
            for launch in launches:
                await self._gateway.use(Removal).abandon(launch.principal, launch.sandbox_id, host)
            await self.undo(launches)
            if isinstance(error, Exhausted):
                await self._record_refusal(launches[0], error)
            raise

    async def finish(self, launch: Launch, host: Host, report: host_pb2.Sandbox) -> SandboxRow:
        for hook in self._gateway.hooks:
            await hook.started(launch, host)
        row = await self._ledger.observe(host.id, report)
        if row.ended:
            raise gone(row)
        return row

    async def record_move(self, launch: Launch, row: SandboxRow, from_host: str) -> None:
        """The host's own record of a wake or a fork names only itself."""
        if row.host_id != from_host:
            details: dict[str, object] = {
                "from_host": from_host,
                "to_host": row.host_id,
                "parent_id": row.parent_id,
            }
            event = sandbox_event(
                launch.principal,
                row,
                "sandbox.moved",
                f"sandbox.{launch.origin}",
                reason=launch.origin,
                details=details,
            )
            await self._gateway.outbox.post(event)

    async def undo(self, launches: Sequence[Launch]) -> None:
        for launch in launches:
            await launch.undo.aclose()

    async def _record_refusal(self, launch: Launch, error: Exception) -> None:
        if not isinstance(error, StockadeError):
            return
        event = new_event(
            "sandbox.refused",
            launch.principal.caller,
            action={"fork": "sandbox.fork", "wake": "sandbox.wake"}.get(launch.origin, "sandbox.create"),
            resource=("sandbox", launch.sandbox_id),
            status="denied" if error.http_status < 500 else "failed",
            reason=error.code,
            details={
                "origin": launch.origin,
                "from_snapshot": launch.from_snapshot,
                "parent_id": launch.parent_id,
            },
        )
        event.image.template, event.image.generation = launch.template, launch.generation
        await self._gateway.outbox.post(event)
