"""/v1/grants."""

from typing import Annotated

from fastapi import APIRouter, Query

from stockade_gateway.grants.administration import AccessGrant, AccessGrants, GrantFilter, NewAccessGrant
from stockade_gateway.http.paging import PageDep
from stockade_gateway.identity.dependencies import OrgAdmin, OrgMember


def routes(grants: AccessGrants) -> APIRouter:
    router = APIRouter(prefix="/v1/grants", tags=["grants"])

    @router.get("")
    async def list_grants(
        principal: OrgMember,
        page: PageDep,
        resource: Annotated[str | None, Query(description="Such as `secret:github`.")] = None,
        grantee: Annotated[str | None, Query(description="Such as `key:ci`.")] = None,
    ) -> list[AccessGrant]:
        """With the scope `admin` or `audit`, the org's. Otherwise the caller's own."""
        found = await grants.find(principal, GrantFilter.parse(resource=resource, grantee=grantee))
        return page.respond(found, lambda grant: f"{grant.resource} {grant.grantee}")

    @router.post("", status_code=201)
    async def add_grant(admin: OrgAdmin, body: NewAccessGrant) -> AccessGrant:
        """Let a key, a person or a workload use a secret, a database or an app. A repeat is harmless."""
        return await grants.add(admin, body)

    @router.delete("/{grant_id}", status_code=204)
    async def remove_grant(admin: OrgAdmin, grant_id: str) -> None:
        """Sandboxes that had a secret by it lose the secret, and the streams that it opened are cut."""
        await grants.remove(admin, grant_id)

    return router
