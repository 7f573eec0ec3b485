"""E2B's calls on snapshots."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from stockade_gateway.core.principal import Principal
from stockade_gateway.e2b import options
from stockade_gateway.e2b.face import Message, new_router
from stockade_gateway.e2b.sessions import require_awake
from stockade_gateway.identity.dependencies import SandboxUser
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.copies import Copies
from stockade_gateway.sandboxes.model import SnapshotInfo
from stockade_gateway.sandboxes.requests import Name
from stockade_gateway.sandboxes.snapshots import Snapshots


class NewSnapshot(Message):
    name: Name | None = None
    memory: bool = True


def routes(catalog: Catalog, copies: Copies, snapshots: Snapshots) -> APIRouter:
    router = new_router()

    @router.post("/sandboxes/{sandbox_id}/snapshots", status_code=201)
    async def create_snapshot(
        principal: SandboxUser, sandbox_id: str, body: NewSnapshot | None = None
    ) -> dict[str, object]:
        body = body or NewSnapshot()
        require_awake(await catalog.get(principal, sandbox_id))
        return _snapshot(await copies.snapshot(principal, sandbox_id, body.name, keep_memory=body.memory))

    @router.get("/snapshots")
    async def list_snapshots(
        principal: SandboxUser,
        response: Response,
        sandbox_id: Annotated[str | None, Query(alias="sandboxID")] = None,
        name: str | None = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        next_token: Annotated[str | None, Query(alias="nextToken")] = None,
    ) -> list[dict[str, object]]:
        """Newest first. The token is a place in that order, so it outlives the snapshot that it came from."""
        placed = [
            (f"{row.created_at:%Y%m%d%H%M%S%f}{row.id}", row)
            for row in reversed(await snapshots.find(principal, sandbox_id))
            if not name or name in (row.name, row.id)
        ]
        rest = [(place, row) for place, row in placed if not next_token or place < next_token]
        if len(rest) > limit:
            response.headers["X-Next-Token"] = rest[limit - 1][0]
        return [_snapshot(row) for _, row in rest[:limit]]

    return router


async def find_snapshot(snapshots: Snapshots, principal: Principal, reference: str) -> SnapshotInfo | None:
    """At E2B a snapshot's id or name stands wherever a template's may. The newest of a name is meant."""
    if reference == "base" or reference in options.TEMPLATE_ALIASES:
        return None
    rows = reversed(await snapshots.find(principal))
    return next((row for row in rows if reference in (row.id, row.name)), None)


def _snapshot(row: SnapshotInfo) -> dict[str, object]:
    return {"snapshotID": row.id, "names": [row.name] if row.name else []}
