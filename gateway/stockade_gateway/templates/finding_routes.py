"""Scans, findings and exposure over HTTP."""

from typing import Annotated

from fastapi import APIRouter, Path
from pydantic import Field

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.http.paging import PageDep
from stockade_gateway.identity.dependencies import AnyKey
from stockade_gateway.templates.exposure import Exposure, ExposureReport
from stockade_gateway.templates.findings import Findings
from stockade_gateway.templates.model import State
from stockade_gateway.templates.registry import Registry, require_control, visible_to
from stockade_gateway.templates.scans import Scans
from stockade_gateway.templates.tables import GenerationRow
from stockade_gateway.templates.views import Finding, Generation


class Acceptance(Body):
    reason: str = Field(pattern=r"\S", max_length=1000, description="It goes into the audit log.")
    days: float = Field(gt=0, le=366, description="After that the finding is open again.")


async def templates_by_generation(
    registry: Registry, principal: Principal, template: str, generation: str
) -> dict[str, str]:
    """Of the generations whose findings a list covers."""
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
    return {row.id: row.template for row in rows}


def routes(registry: Registry, scans: Scans, findings: Findings, exposure: Exposure) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["templates"])

    @router.post("/generations/{generation}/scan")
    async def scan(principal: AnyKey, generation: str) -> Generation:
        """Scan it now, ahead of the schedule."""
        row = await registry.generation(principal, generation)
        require_control(principal, row.org_id)
        await scans.scan([row], asked_by=principal)
        return Generation.of(await registry.generation(principal, generation))

    @router.get("/findings")
    async def list_findings(
        principal: AnyKey, page: PageDep, template: str = "", generation: str = ""
    ) -> list[Finding]:
        """Those of one generation or, by default, of all that are approved or pending, most urgent first."""
        names = await templates_by_generation(registry, principal, template, generation)
        listed = page.respond(await findings.of(names), lambda f: f"{f.due_at:%Y%m%dT%H%M%S}-{f.id}")
        return [Finding.of(finding, names[finding.generation]) for finding in listed]

    @router.post("/findings/{finding}/accept")
    async def accept(principal: AnyKey, finding: str, body: Acceptance) -> Finding:
        """Until it expires, an accepted finding neither blocks approval nor starts a rebake."""
        row, generation = await findings.accept(principal, finding, body.reason, body.days)
        return Finding.of(row, generation.template)

    @router.get("/advisories/{advisory}/exposure", name="exposure")
    async def get_exposure(
        principal: AnyKey, advisory: Annotated[str, Path(pattern=r"^[\w.:-]+$", max_length=100)]
    ) -> ExposureReport:
        """Needs the scope `audit`, or an operator's key."""
        if not principal.is_operator:
            principal.require(Scope.AUDIT)
        return await exposure.report(principal, advisory)

    return router
