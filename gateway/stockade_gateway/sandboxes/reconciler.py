"""Asks each host what exists, and puts right and reports whatever differs from the rows."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import select

from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.administration import HostAdministration
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.identity.principal import Principal
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.ledger import LIVE_STATES, Ledger, is_news, sandbox_event
from stockade_gateway.sandboxes.removal import Removal
from stockade_gateway.sandboxes.reports import Reports
from stockade_gateway.sandboxes.snapshots import STORE_SECONDS, Snapshots
from stockade_gateway.sandboxes.tables import (
    ALIVE,
    SandboxRow,
    SnapshotKind,
    SnapshotRow,
    SnapshotStatus,
    Status,
)
from stockade_gateway.sandboxes.turns import Turns
from stockade_gateway.tables import now
from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import Conflict, NotFound, StockadeError
from stockade_services.events import new_event
from stockade_services.logs import get_logger

HOSTS_AT_ONCE = 8
ASKING_SECONDS = 30.0
"""How long after writing a row a gateway may still be about to ask the host for its machine."""
_GONE = (host_pb2.SANDBOX_STATE_HIBERNATED, host_pb2.SANDBOX_STATE_DESTROYED)
log = get_logger()


class Reconciler:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._hosts = gateway.use(Hosts)
        self._ledger = gateway.use(Ledger)
        self._removal = gateway.use(Removal)
        self._turns = gateway.use(Turns)
        self._alerted: set[tuple[str, str]] = set()

    async def run(self) -> None:
        room = asyncio.Semaphore(HOSTS_AT_ONCE)

        async def check(host: Host) -> None:
            async with room:
                try:
                    await self._check(host)
                except Exception:
                    log.warning("a host was not reconciled", host=host.id, exc_info=True)

        await asyncio.gather(*(check(host) for host in self._hosts.all() if host.connected))
        await self._mark_lost()

    async def decommission(self, operator: Principal, host_id: str, reason: str) -> list[str]:
        """An operator's word that a silent host will never return. It ends that host's sandboxes."""
        await self._hosts.refresh()
        rows = await self._rows_on(host_id)
        if not rows and all(host.id != host_id for host in self._hosts.all()):
            raise NotFound("No sandbox is on a host with that id.", code="host_not_found")
        if not self._hosts.is_silent(host_id):
            raise Conflict("This host still answers. Delete its sandboxes instead.", code="host_not_silent")
        details = {"reason": reason, "sandboxes": len(rows)}
        await self._gateway.record(
            operator, "host.decommissioned", resource=("host", host_id), details=details
        )
        for seen in rows:
            org = await self._gateway.use(Orgs).get(seen.org_id, terminated=True)
            async with self._ledger.editing(seen.id) as (session, row):
                if not row.ended:
                    await self._ledger.end_without_host(
                        session, row, operator.in_org(org.id, org.slug), "host_decommissioned"
                    )
        await self._gateway.use(HostAdministration).forget(host_id)
        return [row.id for row in rows]

    async def _check(self, host: Host) -> None:
        # A row read before the inventory must be in it, and a machine in it must have a row afterwards.
        expected = await self._rows_on(host.id)
        inventory = (await host.machines.ListSandboxes(host_pb2.ListSandboxesRequest())).inventory
        rows = await self._gateway.use(Reports).take(host, inventory.sandboxes)
        reports = {report.id: report for report in inventory.sandboxes}
        for row in expected:
            if row.id not in reports or (row.status == Status.HIBERNATED and reports[row.id].state in _GONE):
                await self._close_stale(host, row)
        for report in inventory.sandboxes:
            if report.state in LIVE_STATES and self._is_suspect(host, report, rows.get(report.id)):
                async with self._turns.take_if_free(report.id) as free:
                    if free:
                        await self._check_machine(host, report)
        for stray in inventory.strays:
            await self._alert(None, "stray_machine", stray.id, host.id, {"pids": list(stray.pids)})
            await self._removal.destroy(Principal.system(), stray.id, host, "stray_machine")
        noted = [
            report.id
            for report in inventory.sandboxes
            if report.state in _GONE and (report.id not in rows or rows[report.id].ended)
        ]
        if noted:
            await host.machines.ForgetSandboxes(host_pb2.ForgetSandboxesRequest(sandbox_ids=noted))
        await self._drop_unfinished_snapshots(host)

    def _is_suspect(self, host: Host, report: host_pb2.Sandbox, row: SandboxRow | None) -> bool:
        if row is None or row.ended or row.host_id != host.id:
            return True
        return self._overrun(row) > (STORE_SECONDS if report.hibernation_due else 0)

    async def _check_machine(self, host: Host, seen: host_pb2.Sandbox) -> None:
        """The inventory may be older than a delete, a wake or a new deadline, so this looks again."""
        row = await self._gateway.use(Catalog).row(seen.id)
        report = await self._ask(host, seen.org_id, seen.id)
        if report is None or report.state in _GONE or not self._is_suspect(host, report, row):
            return
        if row is None or row.ended or row.host_id != host.id:
            failed = row is not None and row.status == Status.FAILED
            if not failed:
                await self._alert(report.org_id, "unknown_machine", report.id, host.id, {})
            reason = "create_failed" if failed else "unknown_machine"
            await self._removal.destroy(Principal.system(), report.id, host, reason)
        elif not is_news(row, host.id, report):
            await self._alert_overrun(row, confirmed=True)
            system = await self._gateway.use(Orgs).system(row.org_id)
            if ended := await self._removal.destroy(system, row.id, host, "ttl_expired"):
                await self._ledger.observe(host.id, ended)

    async def _close_stale(self, host: Host, seen: SandboxRow) -> None:
        starting = seen.started_at is None  # It may be lost by now.
        if starting and now() - seen.created_at < timedelta(seconds=ASKING_SECONDS):
            return
        system = await self._gateway.use(Orgs).system(seen.org_id)
        async with self._turns.take_if_free(seen.id) as free:
            if not free:
                return
            current = await self._ask(host, seen.org_id, seen.id)
            if current and current.state != host_pb2.SANDBOX_STATE_HIBERNATED:
                return
            if current and (await self._ledger.observe(host.id, current)).host_id != host.id:
                return
            if starting:
                await self._removal.abandon(system, seen.id, host)
                return
            async with self._ledger.editing(seen.id) as (session, row):
                if row.ended or row.host_id != host.id:
                    return
                if row.status == Status.HIBERNATED:
                    row.host_id = None  # A wake that never happened.
                    return
                await self._alert(row.org_id, "stale_row", row.id, host.id, {"status": row.status})
                await self._ledger.end_without_host(session, row, system, "not_on_host")

    async def _mark_lost(self) -> None:
        """An unreachable host is unknown, not empty: its sandboxes are lost, and never destroyed."""
        placed = select(SandboxRow.host_id).where(SandboxRow.status.in_(ALIVE)).distinct()
        async with self._gateway.read() as session:
            host_ids = (await session.scalars(placed)).all()
        for host_id in {*host_ids, *(host.id for host in self._hosts.all())}:
            if not host_id or not self._hosts.is_silent(host_id):
                continue
            await self._alert(None, "host_silent", host_id, host_id, {}, resource_type="host")
            for seen in await self._rows_on(host_id):
                if seen.status in (Status.RUNNING, Status.PAUSED, Status.CREATING):
                    system = await self._gateway.use(Orgs).system(seen.org_id)
                    async with self._ledger.editing(seen.id) as (_, row):
                        if row.status == seen.status and self._hosts.is_silent(host_id):
                            row.status = Status.LOST
                            event = sandbox_event(
                                system,
                                row,
                                "sandbox.lost",
                                "sandbox.reconcile",
                                status="failed",
                                reason="host_silent",
                            )
                            await self._gateway.outbox.post(event)
                if self._overrun(seen) > 0:
                    await self._alert_overrun(seen, confirmed=False)
        self._alerted -= {("host_silent", host.id) for host in self._hosts.all() if host.connected}

    async def _drop_unfinished_snapshots(self, host: Host) -> None:
        """Those whose call broke off. A host may yet hibernate into one, until it has had time to say so."""
        unfinished = select(SnapshotRow).where(
            SnapshotRow.status == SnapshotStatus.PENDING,
            SnapshotRow.host_id == host.id,
            (SnapshotRow.kind != SnapshotKind.HIBERNATION)
            | (SnapshotRow.created_at < now() - timedelta(seconds=2 * STORE_SECONDS)),
        )
        async with self._gateway.read() as session:
            rows = (await session.scalars(unfinished)).all()
        for row in rows:
            async with self._turns.take_if_free(row.id) as free:
                if free:
                    system = await self._gateway.use(Orgs).system(row.org_id)
                    await self._gateway.use(Snapshots).discard(system, row.id, "failed", unless_ready=True)

    async def _rows_on(self, host_id: str) -> Sequence[SandboxRow]:
        query = select(SandboxRow).where(SandboxRow.status.in_(ALIVE), SandboxRow.host_id == host_id)
        async with self._gateway.read() as session:
            return (await session.scalars(query)).all()

    async def _ask(self, host: Host, org_id: str, sandbox_id: str) -> host_pb2.Sandbox | None:
        call = host_pb2.GetSandboxRequest(caller=Principal.system(org_id).caller, sandbox_id=sandbox_id)
        try:
            return (await host.machines.GetSandbox(call)).sandbox
        except NotFound:
            return None

    def _overrun(self, row: SandboxRow) -> float:
        """Seconds past its deadline and the grace that follows."""
        if row.expires_at is None:
            return 0
        return (now() - row.expires_at).total_seconds() - self._gateway.settings.overrun_grace_seconds

    async def _alert_overrun(self, row: SandboxRow, *, confirmed: bool) -> None:
        details: dict[str, object] = {
            "expires_at": row.expires_at and row.expires_at.isoformat(),
            "confirmed_running": confirmed,
        }
        await self._alert(row.org_id, "ttl_overrun", row.id, row.host_id or "", details)

    async def _alert(
        self,
        org_id: str | None,
        reason: str,
        culprit: str,
        host_id: str,
        details: dict[str, object],
        resource_type: str = "sandbox",
    ) -> None:
        """Once for each culprit, in its org's log where it has one, and in the platform's."""
        if (reason, culprit) in self._alerted:
            return
        logs = [Principal.system()]
        try:
            logs += [await self._gateway.use(Orgs).system(org_id)] if org_id else []
        except StockadeError:
            details = {**details, "unknown_org_id": org_id}
        for principal in logs:
            event = new_event(
                "alert.raised",
                principal.caller,
                action="sandbox.reconcile",
                resource=(resource_type, culprit),
                status="failed",
                reason=reason,
                details=details,
            )
            event.host = host_id
            await self._gateway.outbox.post(event)
        self._alerted.add((reason, culprit))
