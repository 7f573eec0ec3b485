"""Templates and their generations over HTTP."""

from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import Field

from stockade_gateway.core.bodies import Body
from stockade_gateway.http.paging import PageDep, by_age
from stockade_gateway.identity.dependencies import AnyKey
from stockade_gateway.templates.approvals import Approvals
from stockade_gateway.templates.model import State
from stockade_gateway.templates.registry import Registry
from stockade_gateway.templates.rollout import Rollout
from stockade_gateway.templates.sbom import Sbom, cyclonedx
from stockade_gateway.templates.scans import Scans
from stockade_gateway.templates.settings import ApprovalPolicy
from stockade_gateway.templates.views import Generation, Template
from stockade_guest.images.official import BUILDER


class Decision(Body):
    reason: Annotated[str, Field(max_length=1000, description="It goes into the audit log.")] = ""


class Rollback(Decision):
    generation: Annotated[str | None, Field(max_length=64, description="By default, the one before.")] = None


def routes(registry: Registry, approvals: Approvals, rollout: Rollout, scans: Scans) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["templates"])

    @router.get("/templates")
    async def list_templates(principal: AnyKey, page: PageDep) -> list[Template]:
        """The official templates and the org's own."""
        templates = await registry.templates(principal)
        views = [Template.of(rows, rollout) for name, rows in templates.items() if name != BUILDER]
        return page.respond(views, lambda template: template.name)

    @router.get("/templates/{name}")
    async def get_template(principal: AnyKey, name: str) -> Template:
        return Template.of(await registry.generations(principal, name), rollout)

    @router.get("/templates/{name}/generations")
    async def list_generations(principal: AnyKey, name: str, page: PageDep) -> list[Generation]:
        rows = await registry.generations(principal, name)
        return [Generation.of(row) for row in page.respond(rows, by_age)]

    @router.post("/templates/{name}/rollback")
    async def roll_back(principal: AnyKey, name: str, body: Rollback | None = None) -> Generation:
        """Make an earlier generation the one that new sandboxes get."""
        body = body or Rollback()
        return Generation.of(await rollout.roll_back(principal, name, body.generation, body.reason))

    @router.get("/generations/{generation}")
    async def get_generation(principal: AnyKey, generation: str) -> Generation:
        return Generation.of(await registry.generation(principal, generation))

    @router.get("/generations/{generation}/sbom", response_model=None, responses={200: {"model": Sbom}})
    async def get_sbom(principal: AnyKey, generation: str) -> dict[str, Any]:
        """A CycloneDX 1.6 document."""
        row = await registry.generation(principal, generation)
        return cyclonedx(row, await scans.inventory(row.id))

    @router.post("/generations/{generation}/approve")
    async def approve(principal: AnyKey, generation: str, body: Decision | None = None) -> Generation:
        """Returns once it has been rolled out and has replaced the template's earlier generation."""
        return Generation.of(await rollout.approve(principal, generation, body.reason if body else ""))

    @router.post("/generations/{generation}/retire")
    async def retire(principal: AnyKey, generation: str, body: Decision | None = None) -> Generation:
        """Nothing new starts from it. Its snapshots still restore."""
        reason = body.reason if body else ""
        return Generation.of(await approvals.decide(principal, generation, State.RETIRED, reason))

    @router.post("/generations/{generation}/revoke")
    async def revoke(principal: AnyKey, generation: str, body: Decision | None = None) -> Generation:
        """Nothing starts, restores, forks or wakes from it, ever again."""
        reason = body.reason if body else ""
        return Generation.of(await approvals.decide(principal, generation, State.REVOKED, reason))

    @router.get("/template-policy")
    async def get_policy(principal: AnyKey) -> ApprovalPolicy:
        """The approval policy in force for the org's templates or, to an operator, for the official ones."""
        return await approvals.policy(principal.org_id)

    @router.put("/template-policy")
    async def set_policy(principal: AnyKey, body: ApprovalPolicy) -> ApprovalPolicy:
        """It can be stricter than the install's policy, and never looser."""
        return await approvals.set_policy(principal, body)

    return router
