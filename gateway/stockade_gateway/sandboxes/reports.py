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

    async def take(self, host: Host, reports: Sequence[host_pb2.Sandbox]) -> dict[str, SandboxInfo]:
        """Returns the rows that the reports name, as they then are."""
        rows = await self._catalog.rows([report.id for report in reports])
        for report in reports:
            if (row := rows.get(report.id)) is None or row.ended:
                continue
            if is_news(row, host.id, report):
                rows[row.id] = await self._apply(host, report) or row
            if report.hibernation_due and report.revision >= row.revision and row.id not in self._hibernating:
                self._hibernating.add(row.id)
                self._tasks.spawn(self._hibernate(row, report.hibernation_due), name="hibernate")
        return rows

    async def _apply(self, host: Host, report: host_pb2.Sandbox) -> SandboxInfo | None:
        # A request that is at work on this sandbox gets the same news in its reply, and must act on it first.
        end = f"end {report.id}"
        lock = (
            end
            if report.state == host_pb2.SANDBOX_STATE_DESTROYED or self._locks.is_taken(end)
            else report.id
        )
        if self._locks.is_taken(lock):
            self._tasks.spawn(self._apply_after(lock, host, report), name="report")
            return None
        return await self._ledger.observe(host.id, report)

    async def _apply_after(self, lock: str, host: Host, report: host_pb2.Sandbox) -> None:
        async with self._locks.take(lock):
            pass
        row = await self._catalog.row(report.id)
        if row and is_news(row, host.id, report):
            await self._apply(host, report)

    async def _hibernate(self, row: SandboxInfo, reason: str) -> None:
        try:
            system = await self._orgs.system(row.org_id)
            await self._power.hibernate(system, row.id, reason=reason)
        except StockadeError as error:
            log.warning("a sandbox that was due did not hibernate", sandbox=row.id, code=error.code)
        finally:
            self._hibernating.discard(row.id)
