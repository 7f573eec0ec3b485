"""/v1/volumes, and a sandbox's volumes."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from stockade_gateway.http.paging import PageDep, by_age
from stockade_gateway.identity.dependencies import SandboxUser
from stockade_gateway.volumes.lifecycle import Volumes
from stockade_gateway.volumes.requests import Mount, NewVolume, Volume


def routes(volumes: Volumes) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["volumes"])

    @router.post("/volumes", status_code=201)
    async def create_volume(principal: SandboxUser, request: NewVolume) -> Volume:
        return Volume.model_validate(await volumes.create(principal, request))

    @router.get("/volumes")
    async def list_volumes(principal: SandboxUser, page: PageDep) -> list[Volume]:
        return page.respond(map(Volume.model_validate, await volumes.find(principal)), by_age)

    @router.get("/volumes/{name}")
    async def get_volume(principal: SandboxUser, name: str) -> Volume:
        return Volume.model_validate(await volumes.get(principal, name))

    @router.delete("/volumes/{name}", status_code=204)
    async def delete_volume(principal: SandboxUser, name: str, response: Response) -> None:
        """The header `Deletion-Id` names the receipt."""
        response.headers["Deletion-Id"] = await volumes.delete(principal, name)

    @router.post("/sandboxes/{sandbox_id}/volumes")
    async def attach_volume(principal: SandboxUser, sandbox_id: str, mount: Mount) -> Volume:
        """A volume has one writer, or any number of readers."""
        return Volume.model_validate(await volumes.attach(principal, sandbox_id, mount))

    @router.delete("/sandboxes/{sandbox_id}/volumes/{name}")
    async def detach_volume(
        principal: SandboxUser,
        sandbox_id: str,
        name: str,
        force: Annotated[
            bool, Query(description="Do without the host, and give up what was written.")
        ] = False,
    ) -> Volume:
        """Returns once what was written is sealed in object storage."""
        return Volume.model_validate(await volumes.detach(principal, sandbox_id, name, force=force))

    return router
