"""Templates and their generations over HTTP."""

from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import Field

from stockade_gateway.core.bodies import Body
from stockade_gateway.http.paging import PageDep, by_age
from stockade_gateway.identity.dependencies import AnyKey, GatewayDep
from stockade_gateway.templates.approvals import Approvals
from stockade_gateway.templates.model import State
from stockade_gateway.templates.registry import Registry
from stockade_gateway.templates.rollout import Rollout
from stockade_gateway.templates.sbom import cyclonedx
from stockade_gateway.templates.scans import Scans
from stockade_gateway.templates.settings import Policy
from stockade_gateway.templates.views import Generation, Template
from stockade_guest.images.official import BUILDER

router = APIRouter(prefix="/v1", tags=["templates"])


class Decision(Body):
    reason: Annotated[str, Field(max_length=1000, description="It goes into the audit log.")] = ""


class Rollback(Decision):
    generation: Annotated[str | None, Field(max_length=64, description="By default, the one before.")] = None


@router.get("/templates")
async def list_templates(gateway: GatewayDep, principal: AnyKey, page: PageDep) -> list[Template]:
    """The official templates and the org's own."""
    templates = await gateway.use(Registry).templates(principal)
    views = [Template.of(rows, gateway.use(Rollout)) for name, rows in templates.items() if name != BUILDER]
    return page.respond(views, lambda template: template.name)


@router.get("/templates/{name}")
async def get_template(gateway: GatewayDep, principal: AnyKey, name: str) -> Template:
    return Template.of(await gateway.use(Registry).generations(principal, name), gateway.use(Rollout))


@router.get("/templates/{name}/generations")
async def list_generations(
    gateway: GatewayDep, principal: AnyKey, name: str, page: PageDep
) -> list[Generation]:
    rows = await gateway.use(Registry).generations(principal, name)
    return [Generation.of(row) for row in page.respond(rows, by_age)]


@router.post("/templates/{name}/rollback")
async def roll_back(
    gateway: GatewayDep, principal: AnyKey, name: str, body: Rollback | None = None
) -> Generation:
    """Make an earlier generation the one that new sandboxes get."""
    body = body or Rollback()
    return Generation.of(await gateway.use(Rollout).roll_back(principal, name, body.generation, body.reason))


@router.get("/generations/{generation}")
async def get_generation(gateway: GatewayDep, principal: AnyKey, generation: str) -> Generation:
    return Generation.of(await gateway.use(Registry).generation(principal, generation))


@router.get("/generations/{generation}/sbom")
async def get_sbom(gateway: GatewayDep, principal: AnyKey, generation: str) -> dict[str, Any]:
    """A CycloneDX 1.6 document."""
    row = await gateway.use(Registry).generation(principal, generation)
    return cyclonedx(row, await gateway.use(Scans).inventory(row.id))


@router.post("/generations/{generation}/approve")
async def approve(
    gateway: GatewayDep, principal: AnyKey, generation: str, body: Decision | None = None
) -> Generation:
    """Returns once it has been rolled out and has replaced the template's earlier generation."""
    return Generation.of(
        await gateway.use(Rollout).approve(principal, generation, body.reason if body else "")
    )


@router.post("/generations/{generation}/retire")
async def retire(
    gateway: GatewayDep, principal: AnyKey, generation: str, body: Decision | None = None
) -> Generation:
    """Nothing new starts from it. Its snapshots still restore."""
    reason = body.reason if body else ""
    return Generation.of(await gateway.use(Approvals).decide(principal, generation, State.RETIRED, reason))


@router.post("/generations/{generation}/revoke")
async def revoke(
    gateway: GatewayDep, principal: AnyKey, generation: str, body: Decision | None = None
) -> Generation:
    """Nothing starts, restores, forks or wakes from it, ever again."""
    reason = body.reason if body else ""
    return Generation.of(await gateway.use(Approvals).decide(principal, generation, State.REVOKED, reason))


@router.get("/template-policy")
async def get_policy(gateway: GatewayDep, principal: AnyKey) -> Policy:
    """The approval policy in force for the org's templates or, to an operator, for the official ones."""
    return await gateway.use(Approvals).policy(principal.org_id)


@router.put("/template-policy")
async def set_policy(gateway: GatewayDep, principal: AnyKey, body: Policy) -> Policy:
    """It can be stricter than the install's policy, and never looser."""
    return await gateway.use(Approvals).set_policy(principal, body)
