"""Scans, findings and exposure over HTTP."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Path
from pydantic import Field

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.principal import Scope
from stockade_gateway.core.tables import now
from stockade_gateway.http.paging import PageDep
from stockade_gateway.identity.dependencies import AnyKey, GatewayDep
from stockade_gateway.templates.approvals import Approvals
from stockade_gateway.templates.exposure import Exposure, ExposureReport
from stockade_gateway.templates.findings import LONGEST_ACCEPTANCE, Findings
from stockade_gateway.templates.model import State
from stockade_gateway.templates.registry import Registry, require_control, visible_to
from stockade_gateway.templates.rollout import Rollout
from stockade_gateway.templates.scans import Scans
from stockade_gateway.templates.tables import GenerationRow
from stockade_gateway.templates.views import Finding, Generation

router = APIRouter(prefix="/v1", tags=["templates"])


class Acceptance(Body):
    reason: str = Field(pattern=r"\S", max_length=1000, description="It goes into the audit log.")
    days: float = Field(gt=0, le=LONGEST_ACCEPTANCE.days, description="After that the finding is open again.")


@router.post("/generations/{generation}/scan")
async def scan(gateway: GatewayDep, principal: AnyKey, generation: str) -> Generation:
    """Scan it now, ahead of the schedule."""
    row = await gateway.use(Registry).generation(principal, generation)
    require_control(principal, row.org_id)
    await gateway.use(Scans).scan([row], asked_by=principal)
    return Generation.of(row)


@router.get("/findings")
async def list_findings(
    gateway: GatewayDep, principal: AnyKey, page: PageDep, template: str = "", generation: str = ""
) -> list[Finding]:
    """Those of one generation or, by default, of all that are approved or pending, most urgent first."""
    registry = gateway.use(Registry)
    if generation:
        rows = [await registry.generation(principal, generation)]
    else:
        live = (State.APPROVED, State.PENDING)
        found = await (
            registry.generations(principal, template)
            if template
            else registry.find(visible_to(principal), GenerationRow.deleted_at.is_(None))
        )
        rows = [row for row in found if row.state in live]
    names = {row.id: row.template for row in rows}
    findings = page.respond(
        await gateway.use(Findings).of(names), lambda f: f"{f.due_at:%Y%m%dT%H%M%S}-{f.id}"
    )
    return [Finding.of(finding, names[finding.generation]) for finding in findings]


@router.post("/findings/{finding}/accept")
async def accept(gateway: GatewayDep, principal: AnyKey, finding: str, body: Acceptance) -> Finding:
    """Until it expires, an accepted finding neither blocks approval nor starts a rebake."""
    until = now() + timedelta(days=body.days)
    row, generation = await gateway.use(Findings).accept(principal, finding, body.reason, until)
    await gateway.use(Approvals).apply_policy(generation)
    await gateway.use(Rollout).resume()
    return Finding.of(row, generation.template)


@router.get("/advisories/{advisory}/exposure")
async def exposure(
    gateway: GatewayDep, principal: AnyKey, advisory: Annotated[str, Path(pattern=r"^[\w.:-]{1,100}$")]
) -> ExposureReport:
    """Needs the scope `audit`, or an operator's key."""
    if not principal.is_operator:
        principal.require(Scope.AUDIT)
    return await gateway.use(Exposure).report(principal, advisory)
