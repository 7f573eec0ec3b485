"""/v1/sandboxes: create, find, change, delete."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response
from pydantic import BaseModel, Field, create_model

from stockade_gateway.gateway import Gateway
from stockade_gateway.http.bodies import Body
from stockade_gateway.http.dependencies import GatewayDep, Operator, SandboxUser
from stockade_gateway.http.paging import PageDep
from stockade_gateway.sandboxes.lifecycle import MAX_IDEMPOTENCY_KEY, Sandboxes
from stockade_gateway.sandboxes.reconciler import Reconciler
from stockade_gateway.sandboxes.requests import Filter, LifecycleChange, SandboxRequest
from stockade_gateway.sandboxes.tables import ALIVE, Status
from stockade_gateway.sandboxes.views import Lifecycle, Sandbox, describe
from stockade_services.errors import InvalidArgument

RECEIPT: dict[int | str, dict[str, Any]] = {
    204: {"headers": {"Deletion-Id": {"description": "Its receipt.", "schema": {"type": "string"}}}}
}

router = APIRouter(prefix="/v1", tags=["sandboxes"])


class Decommission(Body):
    reason: str = Field(min_length=1, max_length=1000)


class Decommissioned(BaseModel):
    sandboxes: list[str]


def request_model(gateway: Gateway) -> type[SandboxRequest]:
    """The body of a create, with the options that features have added."""
    options: dict[str, Any] = {
        name: (annotation | None, Field(None, description=description))
        for name, (annotation, description) in gateway.create_options.items()
    }
    model: type[SandboxRequest] = create_model("NewSandbox", __base__=SandboxRequest, **options)
    return model


def options_of(gateway: Gateway, request: SandboxRequest) -> dict[str, Any]:
    return {name: value for name, value in request if name in gateway.create_options and value is not None}


def create_router(gateway: Gateway) -> APIRouter:
    """Made last, once every feature has added its options."""
    creating = APIRouter(prefix="/v1", tags=["sandboxes"])
    NewSandbox: Any = gateway.use(request_model)

    @creating.post("/sandboxes", status_code=201)
    async def create_sandbox(
        principal: SandboxUser,
        body: NewSandbox | None = None,
        idempotency_key: Annotated[
            str | None,
            Header(max_length=MAX_IDEMPOTENCY_KEY, description="A repeat returns the first sandbox."),
        ] = None,
    ) -> Sandbox:
        """Returns once the guest answers."""
        request = body or NewSandbox()
        row = await gateway.use(Sandboxes).create(
            principal, request, options=options_of(gateway, request), idempotency_key=idempotency_key or None
        )
        return describe(gateway, row)

    return creating


def set_receipt(response: Response, deletion_id: str | None) -> None:
    if deletion_id:
        response.headers["Deletion-Id"] = deletion_id
        response.headers["Location"] = f"/v1/deletions/{deletion_id}"


@router.get("/sandboxes")
async def list_sandboxes(
    gateway: GatewayDep,
    principal: SandboxUser,
    page: PageDep,
    status: Annotated[list[Status] | None, Query(description="By default, all that are alive.")] = None,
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
        status or ALIVE, template, labels, from_snapshot, parent_id, after=page.cursor, limit=limit
    )
    rows = await gateway.use(Sandboxes).find(principal, wanted)
    if len(rows) == limit:
        rows = rows[:-1]
        page.link_to(rows[-1].id)
    return [describe(gateway, row) for row in rows]


@router.get("/sandboxes/{sandbox_id}")
async def get_sandbox(gateway: GatewayDep, principal: SandboxUser, sandbox_id: str) -> Sandbox:
    """Looking does not wake it."""
    return describe(gateway, await gateway.use(Sandboxes).get(principal, sandbox_id))


@router.delete("/sandboxes/{sandbox_id}", status_code=204, responses=RECEIPT)
async def delete_sandbox(
    gateway: GatewayDep,
    principal: SandboxUser,
    response: Response,
    sandbox_id: str,
    keep_snapshots: bool = False,
    forks: Annotated[bool, Query(description="Also delete its forks, and theirs.")] = False,
) -> None:
    """Returns once the machine has gone. A repeat is harmless."""
    row = await gateway.use(Sandboxes).delete(
        principal, sandbox_id, keep_snapshots=keep_snapshots, forks=forks
    )
    set_receipt(response, row.deletion_id)


@router.get("/sandboxes/{sandbox_id}/lifecycle")
async def get_lifecycle(gateway: GatewayDep, principal: SandboxUser, sandbox_id: str) -> Lifecycle:
    return Lifecycle.model_validate(await gateway.use(Sandboxes).get(principal, sandbox_id))


@router.patch("/sandboxes/{sandbox_id}/lifecycle")
async def change_lifecycle(
    gateway: GatewayDep, principal: SandboxUser, sandbox_id: str, body: LifecycleChange
) -> Lifecycle:
    return Lifecycle.model_validate(await gateway.use(Sandboxes).change(principal, sandbox_id, body))


@router.post("/hosts/{host_id}/decommission", tags=["hosts"])
async def decommission_host(
    gateway: GatewayDep, operator: Operator, host_id: str, body: Decommission
) -> Decommissioned:
    """Declare that a silent host will not return. Its lost sandboxes are recorded as destroyed."""
    return Decommissioned(
        sandboxes=await gateway.use(Reconciler).decommission(operator, host_id, body.reason)
    )
