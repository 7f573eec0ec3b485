"""Egress over HTTP."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.principal import Scope
from stockade_gateway.egress.advice import CheckRequest, EgressAdvice, Suggestion, Verdict
from stockade_gateway.egress.model import CeilingRequest, EgressChoice, OrgEgress, Policy, PolicyRequest
from stockade_gateway.egress.outcomes import Outcome, Outcomes
from stockade_gateway.egress.policies import Policies
from stockade_gateway.egress.sandboxes import EgressChange, SandboxEgress, SandboxEgressView, view_of
from stockade_gateway.http.paging import PageDep
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.dependencies import Operator, OrgAdmin, OrgMember, SandboxUser
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.catalog import Catalog


class DefaultChange(Body):
    policy: str = Field(max_length=80)


class SandboxChange(Body):
    egress: EgressChoice


def routes(
    policies: Policies,
    advice: EgressAdvice,
    outcomes: Outcomes,
    egress: SandboxEgress,
    sandboxes: Catalog,
    orgs: Orgs,
    authenticator: Authenticator,
) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["egress"])

    @router.get("/egress")
    async def get_egress_settings(principal: OrgMember) -> OrgEgress:
        """The org's default policy and its ceiling."""
        return await policies.settings(principal)

    @router.put("/egress/default")
    async def set_default_egress(principal: OrgAdmin, body: DefaultChange) -> OrgEgress:
        """For sandboxes that are created from now on without `egress`."""
        return await policies.set_default(principal, body.policy)

    @router.get("/orgs/{org}/egress")
    async def get_org_egress(operator: Operator, org: str) -> OrgEgress:
        found = await orgs.get(org)
        return await policies.settings(operator.in_org(found.id, found.slug))

    @router.put("/orgs/{org}/egress/ceiling")
    async def set_egress_ceiling(operator: Operator, org: str, body: CeilingRequest) -> OrgEgress:
        """Running sandboxes lose whatever is over the new ceiling."""
        found = await orgs.get(org)
        return await policies.set_ceiling(operator.in_org(found.id, found.slug), body)

    @router.get("/egress/policies")
    async def list_egress_policies(principal: OrgMember, page: PageDep) -> list[Policy]:
        return page.respond(await policies.latest(principal), lambda policy: policy.name)

    @router.get("/egress/policies/{name}")
    async def get_egress_policy(principal: OrgMember, name: str) -> Policy:
        """The latest version, or with `name@3` that one."""
        return await policies.get(principal, name)

    @router.get("/egress/policies/{name}/versions")
    async def list_egress_policy_versions(principal: OrgMember, name: str, page: PageDep) -> list[Policy]:
        return page.respond(await policies.versions(principal, name), lambda policy: f"{policy.version:09}")

    @router.put("/egress/policies/{name}")
    async def save_egress_policy(principal: OrgAdmin, name: str, body: PolicyRequest) -> Policy:
        """Makes the next version. Sandboxes that use the policy by its name follow."""
        return await policies.save(principal, name, body)

    @router.delete("/egress/policies/{name}", status_code=204)
    async def delete_egress_policy(principal: OrgAdmin, name: str) -> None:
        await policies.delete(principal, name)

    @router.post("/egress/check")
    async def check_egress(principal: OrgMember, body: CheckRequest) -> Verdict:
        """Which rule decides a destination. Nothing connects to it."""
        return await advice.check(principal, body)

    @router.get("/egress/suggestion")
    async def suggest_egress_policy(
        principal: OrgMember,
        sandbox_id: Annotated[str | None, Query(max_length=128)] = None,
        policy: Annotated[str | None, Query(max_length=80)] = None,
        since: Annotated[datetime | None, Query(description="By default, a week ago.")] = None,
        denied: Annotated[bool, Query(description="Also what enforced policies refused.")] = False,
    ) -> Suggestion:
        """An allow-list for what observe mode saw. Without `sandbox_id` it needs the scope admin or audit."""
        if not sandbox_id and Scope.ADMIN not in principal.scopes:
            await authenticator.authorize(principal, Scope.AUDIT)
        return await advice.suggest(principal, sandbox_id, policy, since, denied)

    @router.get("/sandboxes/{sandbox_id}/egress")
    async def get_sandbox_egress(principal: SandboxUser, sandbox_id: str) -> SandboxEgressView:
        return view_of((await sandboxes.get(principal, sandbox_id)).settings)

    @router.get("/sandboxes/{sandbox_id}/outcome")
    async def get_sandbox_outcome(principal: SandboxUser, sandbox_id: str) -> Outcome:
        """How it ended, if it has, and the destinations that it was denied."""
        return await outcomes.of(principal, sandbox_id)

    @router.put("/sandboxes/{sandbox_id}/egress")
    async def set_sandbox_egress(
        principal: SandboxUser, sandbox_id: str, body: SandboxChange
    ) -> EgressChange:
        """Connections that the new policy does not allow are cut before this returns."""
        return await egress.change(principal, sandbox_id, body.egress)

    return router
