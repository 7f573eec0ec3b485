"""Snapshots, forks, pausing and hibernation under /v1."""

from dataclasses import asdict

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field, StrictBool

from stockade_gateway.http.bodies import Body
from stockade_gateway.http.dependencies import GatewayDep, SandboxUser
from stockade_gateway.http.paging import PageDep, by_age
from stockade_gateway.sandboxes.copies import Copies
from stockade_gateway.sandboxes.power import Power
from stockade_gateway.sandboxes.requests import ForkRequest, Name
from stockade_gateway.sandboxes.routes import RECEIPT, set_receipt
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_gateway.sandboxes.views import Sandbox, Snapshot, describe

router = APIRouter(prefix="/v1", tags=["snapshots"])


class NewSnapshot(Body):
    name: Name | None = None


class Children(BaseModel):
    children: list[Sandbox]


class Promote(Body):
    cleanup_siblings: StrictBool = False
    tree_id: Name | None = Field(None, description="By default, the fork's own.")


class Promoted(BaseModel):
    winner: str
    tree_id: str
    deleted: list[str]
    failures: dict[str, str]


@router.post("/sandboxes/{sandbox_id}/pause")
async def pause_sandbox(gateway: GatewayDep, principal: SandboxUser, sandbox_id: str) -> Sandbox:
    """Stop its CPUs. It keeps its memory, and its deadline holds."""
    return describe(gateway, await gateway.use(Power).pause(principal, sandbox_id))


@router.post("/sandboxes/{sandbox_id}/resume")
async def resume_sandbox(gateway: GatewayDep, principal: SandboxUser, sandbox_id: str) -> Sandbox:
    return describe(gateway, await gateway.use(Power).resume(principal, sandbox_id))


@router.post("/sandboxes/{sandbox_id}/hibernate")
async def hibernate_sandbox(gateway: GatewayDep, principal: SandboxUser, sandbox_id: str) -> Sandbox:
    """Move it to sealed storage and free its machine. Any request that needs the guest wakes it."""
    return describe(gateway, await gateway.use(Power).hibernate(principal, sandbox_id))


@router.post("/sandboxes/{sandbox_id}/wake")
async def wake_sandbox(gateway: GatewayDep, principal: SandboxUser, sandbox_id: str) -> Sandbox:
    return describe(gateway, await gateway.use(Power).resume(principal, sandbox_id))


@router.post("/sandboxes/{sandbox_id}/fork", status_code=201)
async def fork_sandbox(
    gateway: GatewayDep, principal: SandboxUser, sandbox_id: str, body: ForkRequest | None = None
) -> Children:
    """All of the copies start, or none does."""
    rows = await gateway.use(Copies).fork(principal, sandbox_id, body or ForkRequest())
    return Children(children=[describe(gateway, row) for row in rows])


@router.post("/sandboxes/{sandbox_id}/fork-tree", status_code=201)
async def fork_tree(
    gateway: GatewayDep, principal: SandboxUser, sandbox_id: str, body: ForkRequest
) -> Children:
    """A fork whose children share `metadata.fork_tree_id`, so that one can be promoted over the others."""
    rows = await gateway.use(Copies).fork(principal, sandbox_id, body, tree=True)
    return Children(children=[describe(gateway, row) for row in rows])


@router.post("/sandboxes/{sandbox_id}/promote")
async def promote_fork(
    gateway: GatewayDep, principal: SandboxUser, sandbox_id: str, body: Promote | None = None
) -> Promoted:
    body = body or Promote()
    copies = gateway.use(Copies)
    return Promoted(
        **asdict(
            await copies.promote(principal, sandbox_id, body.tree_id, cleanup_siblings=body.cleanup_siblings)
        )
    )


@router.post("/sandboxes/{sandbox_id}/snapshots", status_code=201)
async def create_snapshot(
    gateway: GatewayDep, principal: SandboxUser, sandbox_id: str, body: NewSnapshot | None = None
) -> Snapshot:
    """Save memory and disk together. The sandbox keeps running."""
    row = await gateway.use(Copies).snapshot(principal, sandbox_id, body.name if body else None)
    return Snapshot.model_validate(row)


@router.get("/snapshots")
async def list_snapshots(
    gateway: GatewayDep, principal: SandboxUser, page: PageDep, sandbox_id: str | None = None
) -> list[Snapshot]:
    rows = await gateway.use(Snapshots).find(principal, sandbox_id)
    return [Snapshot.model_validate(row) for row in page.respond(rows, by_age)]


@router.get("/snapshots/{snapshot_id}")
async def get_snapshot(gateway: GatewayDep, principal: SandboxUser, snapshot_id: str) -> Snapshot:
    return Snapshot.model_validate(await gateway.use(Snapshots).get(principal, snapshot_id))


@router.delete("/snapshots/{snapshot_id}", status_code=204, responses=RECEIPT)
async def delete_snapshot(
    gateway: GatewayDep, principal: SandboxUser, response: Response, snapshot_id: str
) -> None:
    """Sandboxes that were made from it go on working."""
    set_receipt(response, (await gateway.use(Snapshots).delete(principal, snapshot_id)).deletion_id)
