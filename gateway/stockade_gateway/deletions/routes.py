"""/v1/deletions."""

from typing import Annotated

from fastapi import APIRouter, Query

from stockade_gateway.deletions.receipts import DeletionStatus, Receipt, Receipts
from stockade_gateway.http.dependencies import AnyKey, GatewayDep
from stockade_gateway.http.paging import PageDep, by_age

router = APIRouter(tags=["deletions"])


@router.get("/v1/deletions")
async def list_deletions(
    gateway: GatewayDep,
    principal: AnyKey,
    page: PageDep,
    resource: Annotated[str | None, Query(description="The id of what was deleted.")] = None,
    status: DeletionStatus | None = None,
) -> list[Receipt]:
    return page.respond(await gateway.use(Receipts).find(principal, resource, status), by_age)


@router.get("/v1/deletions/{deletion_id}")
async def get_deletion(gateway: GatewayDep, principal: AnyKey, deletion_id: str) -> Receipt:
    """The receipt: each artifact, with when and how it went."""
    return await gateway.use(Receipts).get(principal, deletion_id)
