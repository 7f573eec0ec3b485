"""Ways in to the servers that run in a sandbox."""

import builtins
from typing import Literal

from stockade.aio.transport import AsyncTransport
from stockade.forwarding import Forward
from stockade.resources.network import Port, SignedUrl


class AsyncPorts:
    def __init__(self, transport: AsyncTransport, sandbox_path: str) -> None:
        self._transport = transport
        self._path = f"{sandbox_path}/ports"

    async def list(self) -> builtins.list[Port]:
        return [Port.model_validate(each) for each in await self._transport.json("GET", self._path)]

    async def url(
        self,
        port: int,
        *,
        expires_in_seconds: int | None = None,
        style: Literal["host", "path"] | None = None,
    ) -> SignedUrl:
        """A URL by which anyone who has it reaches the port, for an hour by default."""
        body = {"expires_in_seconds": expires_in_seconds, "style": style}
        return SignedUrl.model_validate(
            await self._transport.json("POST", f"{self._path}/{port:d}/url", json=body)
        )

    def forward(self, port: int, local_port: int = 0, *, bind: str = "127.0.0.1") -> Forward:
        """Carry TCP from a local port to the guest's, in threads, for as long as its `with` block lasts."""
        return Forward(self._transport.connection, f"{self._path}/{port:d}/tunnel", (bind, local_port))
