"""Findings: which advisories a generation has, since when, and which of them have been accepted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import select

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.templates.approvals import Approvals
from stockade_gateway.templates.events import FindingAccepted
from stockade_gateway.templates.model import FindingInfo, GenerationInfo
from stockade_gateway.templates.registry import registry_lock, require_control, visible_to
from stockade_gateway.templates.tables import FindingRow, GenerationRow
from stockade_services.errors import NotFound


@dataclass
class Findings:
    _store: Store
    _approvals: Approvals

    async def of(self, generations: Collection[str]) -> Sequence[FindingInfo]:
        """The most urgent first."""
        query = select(FindingRow).where(FindingRow.generation.in_(generations))
        async with self._store.read() as session:
            return (await session.scalars(query.order_by(FindingRow.due_at, FindingRow.id))).all()

    async def accept(
        self, principal: Principal, finding_id: str, reason: str, days: float
    ) -> tuple[FindingInfo, GenerationInfo]:
        """Accept the risk for a time. It carries over to the template's later generations."""
        query = (
            select(GenerationRow).join(FindingRow).where(FindingRow.id == finding_id, visible_to(principal))
        )
        async with self._store.change(principal, lock=registry_lock(principal.org_id)) as change:
            if (generation := await change.scalar(query)) is None:
                raise NotFound("There is no such finding. `stockade template findings` lists them.")
            require_control(principal, generation.org_id)
            row, until = await change.get_one(FindingRow, finding_id), change.now + timedelta(days=days)
            row.accepted_by, row.accepted_reason, row.accepted_until = principal.subject, reason, until
            same = {name: getattr(row, name) for name in ("generation", "advisory", "package", "severity")}
            change.record(
                FindingAccepted(row.id, template=generation.template, note=reason, until=until, **same)
            )
            await self._approvals.apply_policy(change, generation.org_id)
        return row, generation
