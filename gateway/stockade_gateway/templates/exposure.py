"""For one advisory: which generations had it, what ran on them, and what still descends from them."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import Field
from sqlalchemy import ColumnElement, select, true

from stockade_gateway.core.bodies import View
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.sandboxes.history import History
from stockade_gateway.templates.registry import visible_to
from stockade_gateway.templates.tables import FindingRow, GenerationRow
from stockade_gateway.templates.views import Finding
from stockade_guest.images.official import BUILDER

MAX_EXECUTIONS = 100_000


class AffectedGeneration(View):
    id: str
    template: str
    state: str
    findings: list[Finding]


class Execution(View):
    id: str
    org_id: str
    template: str
    generation: str
    status: str
    from_snapshot: str | None
    started_at: datetime
    ended_at: datetime | None


class Descendant(View):
    id: str
    org_id: str
    kind: str = Field(description="snapshot or hibernation.")
    sandbox_id: str
    generation: str
    created_at: datetime


class ExposureReport(View):
    advisory: str
    generations: list[AffectedGeneration]
    unscanned_generations: list[str] = Field(
        description="They were not wholly scanned, so they may have it too."
    )
    execution_count: int
    executions: list[Execution] = Field(description=f"The latest {MAX_EXECUTIONS}, oldest first.")
    still_alive: int = Field(description="Executions that have not ended.")
    last_execution_at: datetime | None = Field(description="When the last one ended, or now if one has not.")
    snapshots: list[Descendant]


@dataclass
class Exposure:
    _store: Store
    _history: History

    async def report(self, principal: Principal, advisory: str) -> ExposureReport:
        """By any of the advisory's ids. An org sees its own executions, and an operator every org's."""
        everyone = principal.is_operator
        visible: ColumnElement[bool] = true() if everyone else visible_to(principal)
        named = FindingRow.aliases.contains(f" {advisory.upper()} ", autoescape=True)
        query = select(GenerationRow, FindingRow).join(FindingRow).order_by(GenerationRow.created_at)
        affected: dict[str, AffectedGeneration] = {}
        async with self._store.read() as session:
            for row, finding in await session.execute(
                query.where(visible, named, FindingRow.withdrawn_at.is_(None))
            ):
                entry = AffectedGeneration(id=row.id, template=row.template, state=row.state, findings=[])
                affected.setdefault(row.id, entry).findings.append(Finding.of(finding, row.template))
            unknown = (
                GenerationRow.scan_status.in_(("not_scanned", "partial", "stale")),
                GenerationRow.template != BUILDER,
            )
            unscanned = set(await session.scalars(select(GenerationRow.id).where(visible, *unknown)))
        ran = await self._history.of_generations(
            affected, None if everyone else principal.org_id, MAX_EXECUTIONS
        )
        return ExposureReport(
            advisory=advisory,
            generations=list(affected.values()),
            unscanned_generations=sorted(unscanned - affected.keys()),
            execution_count=ran.count,
            executions=[Execution.model_validate(execution) for execution in reversed(ran.latest)],
            still_alive=ran.alive,
            last_execution_at=now() if ran.alive else ran.last_end,
            snapshots=[Descendant.model_validate(snapshot) for snapshot in ran.snapshots],
        )
