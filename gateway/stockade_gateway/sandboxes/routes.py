"""/v1/sandboxes: create, find, change, delete."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response
from pydantic import BaseModel, Field

from stockade_gateway.core.bodies import Body
from stockade_gateway.http.paging import PageDep
from stockade_gateway.identity.dependencies import Operator, SandboxUser
from stockade_gateway.sandboxes.hooks import Hooks
from stockade_gateway.sandboxes.lifecycle import MAX_IDEMPOTENCY_KEY, Sandboxes
from stockade_gateway.sandboxes.reconciler import Reconciler
from stockade_gateway.sandboxes.requests import Filter, LifecycleChange, SandboxRequest, statuses_named
from stockade_gateway.sandboxes.views import Lifecycle, Sandbox, describe
from stockade_services.errors import InvalidArgument

RECEIPT: dict[int | str, dict[str, Any]] = {
    204: {"headers": {"Deletion-Id": {"description": "Its receipt.", "schema": {"type": "string"}}}}
}


class Decommission(Body):
    reason: str = Field(min_length=1, max_length=1000)


class Decommissioned(BaseModel):
    sandboxes: list[str]


def set_receipt(response: Response, deletion_id: str | None) -> None:
    if deletion_id:
        response.headers["Deletion-Id"] = deletion_id
        response.headers["Location"] = f"/v1/deletions/{deletion_id}"


def routes(
    sandboxes: Sandboxes, reconciler: Reconciler, hooks: Hooks, new_sandbox: type[SandboxRequest]
) -> APIRouter:
    """`new_sandbox` is the body of a create, with the fields that other packages add."""
    NewSandbox: Any = new_sandbox
    router = APIRouter(prefix="/v1", tags=["sandboxes"])

    @router.post("/sandboxes", status_code=201)
    async def create_sandbox(
        principal: SandboxUser,
        body: NewSandbox | None = None,
        idempotency_key: Annotated[
            str | None,
            Header(max_length=MAX_IDEMPOTENCY_KEY, description="A repeat returns the first sandbox."),
        ] = None,
    ) -> Sandbox:
        """Returns once the guest answers."""
        request = body or new_sandbox()
        row = await sandboxes.create(
            principal, request, options=request.options(), idempotency_key=idempotency_key or None
        )
        return describe(hooks, row)

    @router.get("/sandboxes")
    async def list_sandboxes(
        principal: SandboxUser,
        page: PageDep,
        status: Annotated[
            list[str] | None, Query(description="Statuses, or `alive` (the default), `ended` or `all`.")
        ] = None,
        metadata: Annotated[list[str] | None, Query(description="`name=value`. All must match.")] = None,
        template: str | None = None,
        from_snapshot: str | None = None,
        parent_id: str | None = None,
    ) -> list[Sandbox]:
        """Oldest first."""
        if any("=" not in pair for pair in metadata or ()):
            raise InvalidArgument("Write each metadata filter as metadata=name=value.")
        labels = dict(pair.split("=", 1) for pair in metadata or ())
        limit = page.limit and page.limit + 1
        wanted = Filter(
            statuses_named(status or ()),
            template,
            labels,
            from_snapshot,
            parent_id,
            after=page.cursor,
            limit=limit,
        )
        rows = await sandboxes.find(principal, wanted)
        if len(rows) == limit:
            rows = rows[:-1]
            page.link_to(rows[-1].id)
        return [describe(hooks, row) for row in rows]

    @router.get("/sandboxes/{sandbox_id}")
    async def get_sandbox(principal: SandboxUser, sandbox_id: str) -> Sandbox:
        """Looking does not wake it."""
        return describe(hooks, await sandboxes.get(principal, sandbox_id))

    @router.delete("/sandboxes/{sandbox_id}", status_code=204, responses=RECEIPT)
    async def delete_sandbox(
        principal: SandboxUser,
        response: Response,
        sandbox_id: str,
        keep_snapshots: bool = False,
        forks: Annotated[bool, Query(description="Also delete its forks, and theirs.")] = False,
    ) -> None:
        """Returns once the machine has gone. A repeat is harmless."""
        row = await sandboxes.delete(principal, sandbox_id, keep_snapshots=keep_snapshots, forks=forks)
        set_receipt(response, row.deletion_id)

    @router.get("/sandboxes/{sandbox_id}/lifecycle")
    async def get_lifecycle(principal: SandboxUser, sandbox_id: str) -> Lifecycle:
        return Lifecycle.model_validate(await sandboxes.get(principal, sandbox_id))

    @router.patch("/sandboxes/{sandbox_id}/lifecycle")
    async def change_lifecycle(principal: SandboxUser, sandbox_id: str, body: LifecycleChange) -> Lifecycle:
        return Lifecycle.model_validate(await sandboxes.change(principal, sandbox_id, body))

    @router.post("/hosts/{host_id}/decommission", tags=["hosts"])
    async def decommission_host(operator: Operator, host_id: str, body: Decommission) -> Decommissioned:
        """Declare that a silent host will not return. Its lost sandboxes are recorded as destroyed."""
        return Decommissioned(sandboxes=await reconciler.decommission(operator, host_id, body.reason))

    return router
