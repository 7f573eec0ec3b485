"""Secrets over HTTP."""

from fastapi import APIRouter, Response

from stockade_gateway.http.paging import PageDep
from stockade_gateway.identity.dependencies import OrgAdmin, OrgMember
from stockade_gateway.secrets.vault import NewSecret, Secret, Vault


def routes(vault: Vault) -> APIRouter:
    router = APIRouter(prefix="/v1/secrets", tags=["secrets"])

    @router.get("")
    async def list_secrets(principal: OrgMember, page: PageDep) -> list[Secret]:
        """Never their values."""
        return page.respond(await vault.all(principal), lambda secret: secret.name)

    @router.put("/{name}")
    async def set_secret(principal: OrgAdmin, name: str, body: NewSecret) -> Secret:
        """Running sandboxes whose policy names the secret use the new value from now on."""
        return await vault.save(principal, name, body)

    @router.delete("/{name}", status_code=204)
    async def delete_secret(principal: OrgAdmin, name: str, response: Response) -> None:
        response.headers["Deletion-Id"] = await vault.delete(principal, name)

    return router
