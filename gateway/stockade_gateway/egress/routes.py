"""Egress over HTTP."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from pydantic import Field

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.egress.advice import Advice, CheckRequest, Suggestion, Verdict
from stockade_gateway.egress.models import CeilingRequest, EgressChoice, OrgEgress, Policy, PolicyRequest
from stockade_gateway.egress.policies import Policies
from stockade_gateway.egress.sandboxes import EgressChange, SandboxEgress, SandboxEgressView, view_of
from stockade_gateway.http.paging import PageDep
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.dependencies import AnyKey, GatewayDep, Operator, OrgAdmin, SandboxUser
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.lifecycle import Sandboxes

router = APIRouter(prefix="/v1", tags=["egress"])


async def _any_scope(gateway: GatewayDep, principal: AnyKey) -> Principal:
    return await gateway.use(Authenticator).authorize(
        principal, min(principal.scopes, default=Scope.SANDBOXES)
    )


OrgMember = Annotated[Principal, Depends(_any_scope)]


class DefaultChange(Body):
    policy: str = Field(max_length=80)


class SandboxChange(Body):
    egress: EgressChoice


@router.get("/egress")
async def get_egress_settings(gateway: GatewayDep, principal: OrgMember) -> OrgEgress:
    """The org's default policy and its ceiling."""
    return await gateway.use(Policies).settings(principal)


@router.put("/egress/default")
async def set_default_egress(gateway: GatewayDep, principal: OrgAdmin, body: DefaultChange) -> OrgEgress:
    """For sandboxes that are created from now on without `egress`."""
    return await gateway.use(Policies).set_default(principal, body.policy)


@router.get("/orgs/{org}/egress")
async def get_org_egress(gateway: GatewayDep, operator: Operator, org: str) -> OrgEgress:
    found = await gateway.use(Orgs).get(org)
    return await gateway.use(Policies).settings(operator.in_org(found.id, found.slug))


@router.put("/orgs/{org}/egress/ceiling")
async def set_egress_ceiling(
    gateway: GatewayDep, operator: Operator, org: str, body: CeilingRequest
) -> OrgEgress:
    """Running sandboxes lose whatever is over the new ceiling."""
    found = await gateway.use(Orgs).get(org)
    return await gateway.use(Policies).set_ceiling(operator.in_org(found.id, found.slug), body)


@router.get("/egress/policies")
async def list_egress_policies(gateway: GatewayDep, principal: OrgMember, page: PageDep) -> list[Policy]:
    return page.respond(await gateway.use(Policies).latest(principal), lambda policy: policy.name)


@router.get("/egress/policies/{name}")
async def get_egress_policy(gateway: GatewayDep, principal: OrgMember, name: str) -> Policy:
    """The latest version, or with `name@3` that one."""
    return await gateway.use(Policies).get(principal, name)


@router.get("/egress/policies/{name}/versions")
async def list_egress_policy_versions(
    gateway: GatewayDep, principal: OrgMember, name: str, page: PageDep
) -> list[Policy]:
    return page.respond(
        await gateway.use(Policies).versions(principal, name), lambda policy: f"{policy.version:09}"
    )


@router.put("/egress/policies/{name}")
async def save_egress_policy(
    gateway: GatewayDep, principal: OrgAdmin, name: str, body: PolicyRequest
) -> Policy:
    """Makes the next version. Sandboxes that use the policy by its name follow."""
    return await gateway.use(Policies).save(principal, name, body)


@router.delete("/egress/policies/{name}", status_code=204)
async def delete_egress_policy(gateway: GatewayDep, principal: OrgAdmin, name: str) -> None:
    await gateway.use(Policies).delete(principal, name)


@router.post("/egress/check")
async def check_egress(gateway: GatewayDep, principal: OrgMember, body: CheckRequest) -> Verdict:
    """Which rule decides a destination. Nothing connects to it."""
    return await gateway.use(Advice).check(principal, body)


@router.get("/egress/suggestion")
async def suggest_egress_policy(
    gateway: GatewayDep,
    principal: OrgMember,
    sandbox_id: Annotated[str | None, Query(max_length=128)] = None,
    policy: Annotated[str | None, Query(max_length=80)] = None,
    since: Annotated[datetime | None, Query(description="By default, a week ago.")] = None,
    denied: Annotated[bool, Query(description="Also what enforced policies refused.")] = False,
) -> Suggestion:
    """An allow-list for what observe mode saw. Without `sandbox_id` it needs the scope admin or audit."""
    if not sandbox_id and Scope.ADMIN not in principal.scopes:
        await gateway.use(Authenticator).authorize(principal, Scope.AUDIT)
    return await gateway.use(Advice).suggest(principal, sandbox_id, policy, since, denied)


@router.get("/sandboxes/{sandbox_id}/egress")
async def get_sandbox_egress(
    gateway: GatewayDep, principal: SandboxUser, sandbox_id: str
) -> SandboxEgressView:
    return view_of((await gateway.use(Sandboxes).get(principal, sandbox_id)).settings)


@router.put("/sandboxes/{sandbox_id}/egress")
async def set_sandbox_egress(
    gateway: GatewayDep, principal: SandboxUser, sandbox_id: str, body: SandboxChange
) -> EgressChange:
    """Connections that the new policy does not allow are cut before this returns."""
    return await gateway.use(SandboxEgress).change(principal, sandbox_id, body.egress)
