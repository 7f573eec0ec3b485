"""Takes in what hosts say about their sandboxes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from stockade_gateway.core.locks import Locks
from stockade_gateway.hosts.registry import Host
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.ledger import Ledger, is_news
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_gateway.sandboxes.power import Power
from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import StockadeError
from stockade_services.logs import get_logger
from stockade_services.tasks import Tasks

log = get_logger()


@dataclass
class Reports:
    _tasks: Tasks
    _locks: Locks
    _orgs: Orgs
    _catalog: Catalog
    _ledger: Ledger
    _power: Power
    _hibernating: set[str] = field(default_factory=set)
    _held: dict[tuple[str, str, str], host_pb2.Sandbox] = field(default_factory=dict)
    """The latest report of a sandbox, by its host, its id and the lock that it waits for."""

    async def follow(self, host: Host, reports: Sequence[host_pb2.Sandbox]) -> None:
        """As `take`, but it reads no row for a report that cannot be acted on yet."""
        started = (report for report in reports if report.state != host_pb2.SANDBOX_STATE_CREATING)
        await self.take(host, [report for report in started if not self._hold(host, report)])

    async def take(self, host: Host, reports: Sequence[host_pb2.Sandbox]) -> dict[str, SandboxInfo]:
        """Returns the rows that the reports name, as they then are."""
        rows = await self._catalog.rows([report.id for report in reports])
        for report in reports:
            if (row := rows.get(report.id)) is None or row.ended:
                continue
            if is_news(row, host.id, report) and not self._hold(host, report):
                rows[row.id] = await self._ledger.observe(host.id, report)
            if report.hibernation_due and report.revision >= row.revision and row.id not in self._hibernating:
                self._hibernating.add(row.id)
                self._tasks.spawn(self._hibernate(row, report.hibernation_due), name="hibernate")
        return rows

    def _hold(self, host: Host, report: host_pb2.Sandbox) -> bool:
        """A request that is at work on this sandbox gets the same news in its reply, and must act first."""
        end = f"end {report.id}"
        ending = report.state == host_pb2.SANDBOX_STATE_DESTROYED or self._locks.is_taken(end)
        lock = end if ending else report.id
        if not self._locks.is_taken(lock):
            return False
        held = self._held.get(key := (host.id, report.id, lock))
        if held is None:
            self._tasks.spawn(self._take_after(host, key), name="report")
        if held is None or held.revision <= report.revision:
            self._held[key] = report
        return True

    async def _take_after(self, host: Host, key: tuple[str, str, str]) -> None:
        try:
            async with self._locks.take(key[-1]):
                pass
        finally:
            report = self._held.pop(key)
        await self.take(host, [report])

    async def _hibernate(self, row: SandboxInfo, reason: str) -> None:
        try:
            system = await self._orgs.system(row.org_id)
            await self._power.hibernate(system, row.id, reason=reason)
        except StockadeError as error:
            log.warning("a sandbox that was due did not hibernate", sandbox=row.id, code=error.code)
        finally:
            self._hibernating.discard(row.id)
