"""Ports over HTTP. The requests that reach a guest's server are taken by `proxy`, before any route."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, WebSocket

from stockade_gateway.identity.dependencies import SandboxUser
from stockade_gateway.ingress.ports import Port, Ports
from stockade_gateway.ingress.signed_urls import SignedUrl, SignedUrls, UrlRequest
from stockade_gateway.ingress.sockets import carry_tcp


def routes(ports: Ports, urls: SignedUrls) -> APIRouter:
    router = APIRouter(prefix="/v1/sandboxes/{sandbox_id}/ports", tags=["ports"])

    @router.get("")
    async def list_ports(principal: SandboxUser, sandbox_id: str) -> list[Port]:
        """The TCP ports on which something listens, as the guest reports them."""
        return await ports.listening(principal, sandbox_id)

    @router.post("/{port}/url", status_code=201)
    async def sign_port_url(
        principal: SandboxUser,
        request: Request,
        sandbox_id: str,
        port: Annotated[int, Path(ge=1, le=65535)],
        body: UrlRequest | None = None,
    ) -> SignedUrl:
        """A URL by which anyone who has it reaches the port, by HTTP or WebSocket, until it expires."""
        return await urls.sign(principal, sandbox_id, port, body or UrlRequest(), str(request.base_url))

    @router.websocket("/{port}/tunnel")
    async def tunnel_to_port(principal: SandboxUser, client: WebSocket, sandbox_id: str, port: int) -> None:
        async with ports.connect(principal, sandbox_id, port, "tcp") as tunnel:
            await carry_tcp(client, tunnel)

    return router
