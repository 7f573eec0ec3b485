"""Volumes."""

from tests.gateway.inprocess.cases import case, exempt
from tests.gateway.inprocess.rig import ok

VOLUMES = "SELECT id, epoch, stored_epoch FROM volumes WHERE org_id = :org"


async def attached(org):
    ok(await org.post("/v1/volumes", json={"name": "data"}))
    return f"/v1/sandboxes/{await org.sandbox(volumes=[{'name': 'data'}])}/volumes/data"


@case("POST /v1/volumes", "volume.created", VOLUMES)
async def create_volume(rig, org):
    return lambda: org.post("/v1/volumes", json={"name": "data"})


@case("DELETE /v1/volumes/{name}", "volume.deleted", VOLUMES)
async def delete_volume(rig, org):
    ok(await org.post("/v1/volumes", json={"name": "data"}))
    return lambda: org.delete("/v1/volumes/data")


exempt(
    "The host records it, and a job brings the row into line. test_volumes.py kills it at each commit.",
    "POST /v1/sandboxes/{sandbox_id}/volumes",
)


@case("DELETE /v1/sandboxes/{sandbox_id}/volumes/{name}", "volume.stored", VOLUMES)
async def detach_volume(rig, org):
    path = await attached(org)
    return lambda: org.delete(path)


@case("DELETE /v1/sandboxes/{sandbox_id}/volumes/{name}", "volume.fenced", VOLUMES)
async def fence_volume(rig, org):
    path = await attached(org)
    return lambda: org.delete(path, params={"force": True})
