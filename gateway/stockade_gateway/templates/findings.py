"""Findings: which advisories a generation has, since when, and which of them have been accepted."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import select

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.gateway import Gateway
from stockade_gateway.templates.model import FindingInfo
from stockade_gateway.templates.registry import require_control, visible_to
from stockade_gateway.templates.tables import FindingRow, GenerationRow
from stockade_services.errors import InvalidArgument, NotFound

LONGEST_ACCEPTANCE = timedelta(days=366)
Status = Literal["open", "overdue", "accepted", "withdrawn"]


def status_of(finding: FindingInfo) -> Status:
    if finding.withdrawn_at:
        return "withdrawn"
    if finding.accepted_until and finding.accepted_until > now():
        return "accepted"
    return "overdue" if finding.due_at < now() else "open"


def is_open(finding: FindingInfo) -> bool:
    return status_of(finding) in ("open", "overdue")


class Findings:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def of(self, generations: Collection[str]) -> Sequence[FindingRow]:
        """The most urgent first."""
        query = select(FindingRow).where(FindingRow.generation.in_(generations))
        async with self._gateway.read() as session:
            return (await session.scalars(query.order_by(FindingRow.due_at, FindingRow.id))).all()

    async def accept(
        self, principal: Principal, finding_id: str, reason: str, until: datetime
    ) -> tuple[FindingRow, GenerationRow]:
        """Accept the risk until a date. It carries over to the template's later generations."""
        query = select(FindingRow, GenerationRow).join(GenerationRow)
        async with self._gateway.read() as session:
            found = (
                await session.execute(query.where(FindingRow.id == finding_id, visible_to(principal)))
            ).first()
        if found is None:
            raise NotFound("There is no such finding. `stockade template findings` lists them.")
        finding, generation = found
        require_control(principal, generation.org_id)
        if not now() < until <= now() + LONGEST_ACCEPTANCE:
            raise InvalidArgument(f"An acceptance ends within the next {LONGEST_ACCEPTANCE.days} days.")
        await self._gateway.record(
            principal,
            "finding.accepted",
            resource=("finding", finding.id),
            details={
                "template": generation.template,
                "generation": generation.id,
                "advisory": finding.advisory,
                "package": finding.package,
                "severity": finding.severity,
                "note": reason,
                "until": until.isoformat(),
            },
        )
        async with self._gateway.write() as session:
            finding = await session.get_one(FindingRow, finding_id)
            finding.accepted_by, finding.accepted_reason = principal.subject, reason
            finding.accepted_until = until
        return finding, generation
