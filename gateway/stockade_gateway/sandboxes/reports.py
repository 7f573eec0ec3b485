"""Takes in what hosts say about their sandboxes."""

from collections.abc import Sequence

from sqlalchemy import select

from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.registry import Host
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.ledger import Ledger, is_news
from stockade_gateway.sandboxes.power import Power
from stockade_gateway.sandboxes.tables import SandboxRow
from stockade_gateway.sandboxes.turns import Turns
from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import StockadeError
from stockade_services.logs import get_logger

_IDS_PER_QUERY = 5000
log = get_logger()


class Reports:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._turns = gateway.use(Turns)
        self._hibernating: set[str] = set()

    async def take(self, host: Host, reports: Sequence[host_pb2.Sandbox]) -> dict[str, SandboxRow]:
        """Returns the rows that the reports name, as they then are."""
        rows = await self._rows([report.id for report in reports])
        for report in reports:
            if (row := rows.get(report.id)) is None or row.ended:
                continue
            if is_news(row, host.id, report):
                rows[row.id] = await self._apply(host, report) or row
            if report.hibernation_due and report.revision >= row.revision and row.id not in self._hibernating:
                self._hibernating.add(row.id)
                self._gateway.tasks.spawn(self._hibernate(row, report.hibernation_due), name="hibernate")
        return rows

    async def _rows(self, ids: Sequence[str]) -> dict[str, SandboxRow]:
        if len(ids) == 1:  # As after each start, while its caller waits.
            row = await self._gateway.use(Catalog).row(ids[0])
            return {row.id: row} if row else {}
        rows: dict[str, SandboxRow] = {}
        for start in range(0, len(ids), _IDS_PER_QUERY):
            query = select(SandboxRow).where(SandboxRow.id.in_(ids[start : start + _IDS_PER_QUERY]))
            async with self._gateway.read() as session:
                rows |= {row.id: row for row in await session.scalars(query)}
        return rows

    async def _apply(self, host: Host, report: host_pb2.Sandbox) -> SandboxRow | None:
        # A request that is at work on this sandbox gets the same news in its reply, and must act on it first.
        ending = report.state == host_pb2.SANDBOX_STATE_DESTROYED
        turn = f"end {report.id}" if ending else report.id
        if self._turns.is_taken(turn):
            self._gateway.tasks.spawn(self._apply_after(turn, host, report), name="report")
            return None
        return await self._gateway.use(Ledger).observe(host.id, report)

    async def _apply_after(self, turn: str, host: Host, report: host_pb2.Sandbox) -> None:
        async with self._turns.take(turn):
            pass
        row = await self._gateway.use(Catalog).row(report.id)
        if row and is_news(row, host.id, report):
            await self._apply(host, report)

    async def _hibernate(self, row: SandboxRow, reason: str) -> None:
        try:
            system = await self._gateway.use(Orgs).system(row.org_id)
            await self._gateway.use(Power).hibernate(system, row.id, reason=reason)
        except StockadeError as error:
            log.warning("a sandbox that was due did not hibernate", sandbox=row.id, code=error.code)
        finally:
            self._hibernating.discard(row.id)
