"""/v1/deletions, and the termination of an org."""

from typing import Annotated

from fastapi import APIRouter, Query

from stockade_gateway.deletions.receipts import DeletionStatus, Receipt, Receipts
from stockade_gateway.deletions.termination import OrgTermination
from stockade_gateway.http.paging import PageDep, by_age
from stockade_gateway.identity.dependencies import AnyKey, Operator


def routes(receipts: Receipts, termination: OrgTermination) -> APIRouter:
    router = APIRouter(tags=["deletions"])

    @router.get("/v1/deletions")
    async def list_deletions(
        principal: AnyKey,
        page: PageDep,
        resource: Annotated[str | None, Query(description="The id of what was deleted.")] = None,
        status: DeletionStatus | None = None,
    ) -> list[Receipt]:
        return page.respond(await receipts.find(principal, resource, status), by_age)

    @router.get("/v1/deletions/{deletion_id}")
    async def get_deletion(principal: AnyKey, deletion_id: str) -> Receipt:
        """The receipt: each artifact, with when and how it went."""
        return await receipts.get(principal, deletion_id)

    @router.delete("/v1/orgs/{org}", status_code=202)
    async def terminate_org(operator: Operator, org: str) -> Receipt:
        """Revoke the org's API keys, destroy its encryption key and delete all its content. Its log stays."""
        return await termination.terminate(operator, org)

    return router
