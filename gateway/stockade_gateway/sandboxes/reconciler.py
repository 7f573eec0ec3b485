"""Asks each host what exists, and puts right and reports whatever differs from the rows."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from sqlalchemy import select

from stockade_gateway.core.events import Alert
from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.core.store import PLATFORM, Store
from stockade_gateway.core.tables import now
from stockade_gateway.hosts.administration import HostAdministration
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.events import SandboxLost
from stockade_gateway.sandboxes.ledger import LIVE_STATES, Ledger, is_news
from stockade_gateway.sandboxes.model import ALIVE, SandboxInfo, SnapshotKind, SnapshotStatus, Status
from stockade_gateway.sandboxes.removal import Removal
from stockade_gateway.sandboxes.reports import Reports
from stockade_gateway.sandboxes.snapshots import STORE_SECONDS, Snapshots
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotRow
from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import Conflict, NotFound, StockadeError
from stockade_services.logs import get_logger

HOSTS_AT_ONCE = 8
ASKING_SECONDS = 30.0
"""How long after writing a row a gateway may still be about to ask the host for its machine."""
_GONE = (host_pb2.SANDBOX_STATE_HIBERNATED, host_pb2.SANDBOX_STATE_DESTROYED)
log = get_logger()


@contextmanager
def _apart(resource_id: str) -> Iterator[None]:
    """What fails for one thing must not keep the others from their turn."""
    try:
        yield
    except Exception:
        log.warning("something was not reconciled", resource=resource_id, exc_info=True)


@dataclass
class Reconciler:
    _store: Store
    _settings: GatewaySettings
    _locks: Locks
    _orgs: Orgs
    _hosts: Hosts
    _administration: HostAdministration
    _catalog: Catalog
    _ledger: Ledger
    _removal: Removal
    _snapshots: Snapshots
    _reports: Reports
    _alerted: set[tuple[str, str]] = field(default_factory=set)

    async def run(self) -> None:
        room = asyncio.Semaphore(HOSTS_AT_ONCE)

        async def check(host: Host) -> None:
            async with room:
                with _apart(host.id):
                    await self._check(host)

        await asyncio.gather(*(check(host) for host in self._hosts.all() if host.connected))
        await self._mark_lost()

    async def decommission(self, operator: Principal, host_id: str, reason: str) -> list[str]:
        """An operator's word that a silent host will never return. It ends that host's sandboxes."""
        await self._hosts.refresh()
        rows = await self._catalog.alive(host_id=host_id)
        if not rows and all(host.id != host_id for host in self._hosts.all()):
            raise NotFound("No sandbox is on a host with that id.", code="host_not_found")
        if not self._hosts.is_silent(host_id):
            raise Conflict("This host still answers. Delete its sandboxes instead.", code="host_not_silent")
        async with self._store.change(operator) as change:
            await self._administration.decommission(change, host_id, reason, len(rows))
            for seen in rows:
                row = await change.get_one(SandboxRow, seen.id, with_for_update=True)
                if not row.ended and row.host_id == host_id:
                    org = await self._orgs.system(row.org_id, change)
                    inside = operator.in_org(org.org_id, org.org_slug)
                    await self._ledger.end_without_host(change, row, inside, "host_decommissioned")
        await self._hosts.refresh()
        return [row.id for row in rows]

    async def _check(self, host: Host) -> None:
        # A row read before the inventory must be in it, and a machine in it must have a row afterwards.
        expected = await self._catalog.alive(host_id=host.id)
        inventory = (await host.machines.ListSandboxes(host_pb2.ListSandboxesRequest())).inventory
        rows = await self._reports.take(host, inventory.sandboxes)
        reports = {report.id: report for report in inventory.sandboxes}
        for row in expected:
            if row.id not in reports or (row.status == Status.HIBERNATED and reports[row.id].state in _GONE):
                with _apart(row.id):
                    await self._close_stale(host, row)
        for report in inventory.sandboxes:
            if report.state in LIVE_STATES and self._is_suspect(host, report, rows.get(report.id)):
                async with self._locks.take_if_free(report.id) as free:
                    if free:
                        with _apart(report.id):
                            await self._check_machine(host, report)
        for stray in inventory.strays:
            with _apart(stray.id):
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

    def _is_suspect(self, host: Host, report: host_pb2.Sandbox, row: SandboxInfo | None) -> bool:
        if row is None or row.ended or row.host_id != host.id:
            return True
        if report.stopped:  # Nothing runs, and its disks wait to be stored.
            return False
        return self._overrun(row) > (STORE_SECONDS if report.hibernation_due else 0)

    async def _check_machine(self, host: Host, seen: host_pb2.Sandbox) -> None:
        """The inventory may be older than a delete, a wake or a new deadline, so this looks again."""
        row = await self._catalog.row(seen.id)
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
            system = await self._orgs.system(row.org_id)
            if ended := await self._removal.destroy(system, row.id, host, "ttl_expired"):
                await self._ledger.observe(host.id, ended)

    async def _close_stale(self, host: Host, seen: SandboxInfo) -> None:
        starting = seen.started_at is None  # It may be lost by now.
        if starting and now() - seen.created_at < timedelta(seconds=ASKING_SECONDS):
            return
        system = await self._orgs.system(seen.org_id)
        async with self._locks.take_if_free(seen.id) as free:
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
            async with self._ledger.editing(seen.id) as (change, row):
                if row.ended or row.host_id != host.id:
                    return
                if row.status == Status.HIBERNATED:
                    row.host_id = None  # A wake that never happened.
                    return
                for by in (PLATFORM, system):
                    change.record(_alert(row.id, host.id, {"status": row.status}), reason="stale_row", by=by)
                await self._ledger.end_without_host(change, row, system, "not_on_host")

    async def _mark_lost(self) -> None:
        """An unreachable host is unknown, not empty: its sandboxes are lost, and never destroyed."""
        placed = select(SandboxRow.host_id).where(SandboxRow.status.in_(ALIVE)).distinct()
        async with self._store.read() as session:
            host_ids = (await session.scalars(placed)).all()
        for host_id in {*host_ids, *(host.id for host in self._hosts.all())}:
            if not host_id or not self._hosts.is_silent(host_id):
                continue
            await self._alert(None, "host_silent", host_id, host_id, {}, resource_type="host")
            for seen in await self._catalog.alive(host_id=host_id):
                with _apart(seen.id):
                    await self._lose(seen, host_id)
        self._alerted -= {("host_silent", host.id) for host in self._hosts.all() if host.connected}

    async def _lose(self, seen: SandboxInfo, host_id: str) -> None:
        if seen.status in (Status.RUNNING, Status.PAUSED, Status.CREATING):
            async with self._ledger.editing(seen.id, await self._orgs.system(seen.org_id)) as (change, row):
                if row.status == seen.status and self._hosts.is_silent(host_id):
                    row.status = Status.LOST
                    change.record(SandboxLost.of(row), status="failed", reason="host_silent")
        if self._overrun(seen) > 0:
            await self._alert_overrun(seen, confirmed=False)

    async def _drop_unfinished_snapshots(self, host: Host) -> None:
        """Those whose call broke off. A host may yet hibernate into one, until it has had time to say so."""
        unfinished = select(SnapshotRow).where(
            SnapshotRow.status == SnapshotStatus.PENDING,
            SnapshotRow.host_id == host.id,
            (SnapshotRow.kind != SnapshotKind.HIBERNATION)
            | (SnapshotRow.created_at < now() - timedelta(seconds=2 * STORE_SECONDS)),
        )
        async with self._store.read() as session:
            rows = (await session.scalars(unfinished)).all()
        for row in rows:
            async with self._locks.take_if_free(row.id) as free:
                if free:
                    system = await self._orgs.system(row.org_id)
                    with _apart(row.id):
                        await self._snapshots.discard(system, row.id, "failed", unless_ready=True)

    async def _ask(self, host: Host, org_id: str, sandbox_id: str) -> host_pb2.Sandbox | None:
        call = host_pb2.GetSandboxRequest(caller=Principal.system(org_id).caller, sandbox_id=sandbox_id)
        try:
            return (await host.machines.GetSandbox(call)).sandbox
        except NotFound:
            return None

    def _overrun(self, row: SandboxInfo) -> float:
        """Seconds past its deadline and the grace that follows."""
        if row.expires_at is None:
            return 0
        return (now() - row.expires_at).total_seconds() - self._settings.overrun_grace_seconds

    async def _alert_overrun(self, row: SandboxInfo, *, confirmed: bool) -> None:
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
            logs += [await self._orgs.system(org_id)] if org_id else []
        except StockadeError:
            details = {**details, "unknown_org_id": org_id}
        async with self._store.change() as change:
            for by in logs:
                change.record(_alert(culprit, host_id, details, resource_type), reason=reason, by=by)
        self._alerted.add((reason, culprit))


def _alert(culprit: str, host_id: str, facts: dict[str, object], about: str = "sandbox") -> Alert:
    return Alert(culprit, about=about, facts=facts, action="sandbox.reconcile", host=host_id)
