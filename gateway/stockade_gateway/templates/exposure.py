"""For one advisory: which generations had it, what ran on them, and what still descends from them."""

from datetime import datetime

from pydantic import Field
from sqlalchemy import ColumnElement, func, select, true

from stockade_gateway.core.bodies import View
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.gateway import Gateway
from stockade_gateway.sandboxes.model import ALIVE, SnapshotStatus
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotRow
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


class Exposure:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def report(self, principal: Principal, advisory: str) -> ExposureReport:
        """By any of the advisory's ids. An org sees its own executions, and an operator every org's."""
        everyone = principal.is_operator
        visible: ColumnElement[bool] = true() if everyone else visible_to(principal)
        named = FindingRow.aliases.contains(f" {advisory.upper()} ", autoescape=True)
        query = select(GenerationRow, FindingRow).join(FindingRow).order_by(GenerationRow.created_at)
        affected: dict[str, AffectedGeneration] = {}
        async with self._gateway.read() as session:
            for row, finding in await session.execute(
                query.where(visible, named, FindingRow.withdrawn_at.is_(None))
            ):
                entry = AffectedGeneration(id=row.id, template=row.template, state=row.state, findings=[])
                affected.setdefault(row.id, entry).findings.append(Finding.of(finding, row.template))
            unknown = (
                GenerationRow.scan_status.in_(("not_scanned", "partial")),
                GenerationRow.template != BUILDER,
            )
            unscanned = await session.scalars(select(GenerationRow.id).where(visible, *unknown))

            ran: list[ColumnElement[bool]] = [
                SandboxRow.generation.in_(affected),
                SandboxRow.started_at.is_not(None),
            ]
            kept = [SnapshotRow.generation.in_(affected), SnapshotRow.status != SnapshotStatus.DELETED]
            if not everyone:
                ran.append(SandboxRow.org_id == principal.org_id)
                kept.append(SnapshotRow.org_id == principal.org_id)
            totals = (
                func.count(),
                func.count().filter(SandboxRow.status.in_(ALIVE)),
                func.max(SandboxRow.ended_at),
            )
            count, alive, last_end = (await session.execute(select(*totals).where(*ran))).one()
            columns = [getattr(SandboxRow, name) for name in Execution.model_fields]
            latest = select(*columns).where(*ran).order_by(SandboxRow.started_at.desc()).limit(MAX_EXECUTIONS)
            executions = (await session.execute(latest)).all()
            snapshots = await session.scalars(
                select(SnapshotRow).where(*kept).order_by(SnapshotRow.created_at)
            )
            return ExposureReport(
                advisory=advisory,
                generations=list(affected.values()),
                unscanned_generations=sorted(set(unscanned) - affected.keys()),
                execution_count=count,
                executions=[Execution.model_validate(execution) for execution in reversed(executions)],
                still_alive=alive,
                last_execution_at=now() if alive else last_end,
                snapshots=[Descendant.model_validate(snapshot) for snapshot in snapshots],
            )
