"""Volumes."""

from tests.gateway.inprocess.cases import case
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


@case(
    "POST /v1/sandboxes/{sandbox_id}/volumes",
    "volume.attached",
    "SELECT id FROM volumes JOIN volume_attachments ON id = volume_id WHERE org_id = :org AND state = 'attached'",
    by_host=True,
)
async def attach_volume(rig, org):
    ok(await org.post("/v1/volumes", json={"name": "data"}))
    sandbox_id = await org.sandbox()
    return lambda: org.post(f"/v1/sandboxes/{sandbox_id}/volumes", json={"name": "data"})


@case("DELETE /v1/sandboxes/{sandbox_id}/volumes/{name}", "volume.stored", VOLUMES)
async def detach_volume(rig, org):
    path = await attached(org)
    return lambda: org.delete(path)


@case("DELETE /v1/sandboxes/{sandbox_id}/volumes/{name}", "volume.fenced", VOLUMES)
async def fence_volume(rig, org):
    path = await attached(org)
    return lambda: org.delete(path, params={"force": True})
