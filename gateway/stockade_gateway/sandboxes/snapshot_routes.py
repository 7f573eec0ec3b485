"""Snapshots, forks, pausing and hibernation under /v1."""

from dataclasses import asdict

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field, StrictBool

from stockade_gateway.core.bodies import Body
from stockade_gateway.http.paging import PageDep, by_age
from stockade_gateway.identity.dependencies import SandboxUser
from stockade_gateway.sandboxes.copies import Copies
from stockade_gateway.sandboxes.hooks import Hooks
from stockade_gateway.sandboxes.power import Power
from stockade_gateway.sandboxes.requests import ForkRequest, Name
from stockade_gateway.sandboxes.routes import RECEIPT, set_receipt
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_gateway.sandboxes.views import Sandbox, Snapshot, describe


class Memory(Body):
    keep_memory: StrictBool = Field(True, description="Without its memory, a sandbox boots from its disk.")


class NewSnapshot(Memory):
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


def routes(power: Power, copies: Copies, snapshots: Snapshots, hooks: Hooks) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["snapshots"])

    @router.post("/sandboxes/{sandbox_id}/pause")
    async def pause_sandbox(principal: SandboxUser, sandbox_id: str) -> Sandbox:
        """Stop its CPUs. It keeps its memory, and its deadline holds."""
        return describe(hooks, await power.pause(principal, sandbox_id))

    @router.post("/sandboxes/{sandbox_id}/resume")
    async def resume_sandbox(principal: SandboxUser, sandbox_id: str) -> Sandbox:
        return describe(hooks, await power.resume(principal, sandbox_id))

    @router.post("/sandboxes/{sandbox_id}/hibernate")
    async def hibernate_sandbox(
        principal: SandboxUser, sandbox_id: str, body: Memory | None = None
    ) -> Sandbox:
        """Move it to sealed storage and free its machine. Any request that needs the guest wakes it."""
        return describe(
            hooks, await power.hibernate(principal, sandbox_id, keep_memory=body is None or body.keep_memory)
        )

    @router.post("/sandboxes/{sandbox_id}/wake")
    async def wake_sandbox(principal: SandboxUser, sandbox_id: str, body: Memory | None = None) -> Sandbox:
        """`memory_lost` says if it has booted from its disk."""
        return describe(
            hooks, await power.resume(principal, sandbox_id, keep_memory=body is None or body.keep_memory)
        )

    @router.post("/sandboxes/{sandbox_id}/fork", status_code=201)
    async def fork_sandbox(
        principal: SandboxUser, sandbox_id: str, body: ForkRequest | None = None
    ) -> Children:
        """All of the copies start, or none does."""
        rows = await copies.fork(principal, sandbox_id, body or ForkRequest())
        return Children(children=[describe(hooks, row) for row in rows])

    @router.post("/sandboxes/{sandbox_id}/fork-tree", status_code=201)
    async def fork_tree(principal: SandboxUser, sandbox_id: str, body: ForkRequest) -> Children:
        """A fork whose children share `metadata.fork_tree_id`, so that one can be promoted over the rest."""
        rows = await copies.fork(principal, sandbox_id, body, tree=True)
        return Children(children=[describe(hooks, row) for row in rows])

    @router.post("/sandboxes/{sandbox_id}/promote")
    async def promote_fork(principal: SandboxUser, sandbox_id: str, body: Promote | None = None) -> Promoted:
        body = body or Promote()
        return Promoted(
            **asdict(
                await copies.promote(
                    principal, sandbox_id, body.tree_id, cleanup_siblings=body.cleanup_siblings
                )
            )
        )

    @router.post("/sandboxes/{sandbox_id}/snapshots", status_code=201)
    async def create_snapshot(
        principal: SandboxUser, sandbox_id: str, body: NewSnapshot | None = None
    ) -> Snapshot:
        """Save memory and disk together. The sandbox keeps running."""
        body = body or NewSnapshot()
        row = await copies.snapshot(principal, sandbox_id, body.name, keep_memory=body.keep_memory)
        return Snapshot.model_validate(row)

    @router.get("/snapshots")
    async def list_snapshots(
        principal: SandboxUser, page: PageDep, sandbox_id: str | None = None
    ) -> list[Snapshot]:
        rows = await snapshots.find(principal, sandbox_id)
        return [Snapshot.model_validate(row) for row in page.respond(rows, by_age)]

    @router.get("/snapshots/{snapshot_id}")
    async def get_snapshot(principal: SandboxUser, snapshot_id: str) -> Snapshot:
        return Snapshot.model_validate(await snapshots.get(principal, snapshot_id))

    @router.delete("/snapshots/{snapshot_id}", status_code=204, responses=RECEIPT)
    async def delete_snapshot(principal: SandboxUser, response: Response, snapshot_id: str) -> None:
        """Sandboxes that were made from it go on working."""
        set_receipt(response, (await snapshots.delete(principal, snapshot_id)).deletion_id)

    return router
