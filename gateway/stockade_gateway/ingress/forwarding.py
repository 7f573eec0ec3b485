"""Carries one HTTP request or one WebSocket to a guest's server. All that comes back is untrusted."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import h11
from starlette.types import Receive, Scope, Send

from stockade_gateway.gateway import Gateway
from stockade_gateway.ingress.ports import Ports, Settings
from stockade_gateway.ingress.sockets import GuestSocket
from stockade_gateway.ingress.tunnel import Tunnel, until_first_ends
from stockade_gateway.ingress.visit import Visit
from stockade_services.errors import InvalidArgument, TimedOut, Unavailable

_MAX_HEAD_BYTES = 64 << 10


class Forwarding:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def forward(self, visit: Visit, scope: Scope, receive: Receive, send: Send) -> None:
        """Answers an ASGI request. Whoever calls this has authenticated `visit.principal`."""
        ports = self._gateway.use(Ports)
        async with ports.connect(
            visit.principal, visit.sandbox_id, visit.port, scope["type"], visit.via
        ) as tunnel:
            if scope["type"] == "http":
                await self._exchange(visit, tunnel, scope, receive, send)
            else:
                await receive()
                async with self._patience(visit):
                    guest = await GuestSocket.open(tunnel, visit, scope)
                await guest.relay(receive, send)

    async def _exchange(
        self, visit: Visit, tunnel: Tunnel, scope: Scope, receive: Receive, send: Send
    ) -> None:
        parser = h11.Connection(h11.CLIENT, _MAX_HEAD_BYTES)
        headers = [*visit.request_headers(scope), (b"connection", b"close")]
        if b"transfer-encoding" in dict(scope["headers"]):
            headers.append((b"transfer-encoding", b"chunked"))
        try:
            head = parser.send(h11.Request(method=scope["method"], target=visit.target, headers=headers))
        except h11.LocalProtocolError:
            raise InvalidArgument("This request's path or headers are not valid HTTP.") from None
        await tunnel.write(head)

        async def upload() -> None:
            """Ends when the client goes away."""
            while (message := await receive())["type"] == "http.request":
                with suppress(h11.LocalProtocolError):
                    await tunnel.write(
                        parser.send(h11.Data(data=message["body"])) if message["body"] else b""
                    )
                    await tunnel.write(b"" if message.get("more_body") else parser.send(h11.EndOfMessage()))

        async def next_event() -> Any:
            while (event := parser.next_event()) is h11.NEED_DATA:
                parser.receive_data(await tunnel.read())
            return event

        async def download() -> None:
            async with self._patience(visit):
                while isinstance(response := await next_event(), h11.InformationalResponse):
                    await asyncio.sleep(0)
            if not isinstance(response, h11.Response) or response.status_code > 599:
                raise h11.RemoteProtocolError("no response")
            answer = visit.response_headers(response.headers)
            await send({"type": "http.response.start", "status": response.status_code, "headers": answer})
            while isinstance(event := await next_event(), h11.Data):
                await send({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
            await send({"type": "http.response.body"})

        try:
            await until_first_ends(upload(), download())
        except h11.RemoteProtocolError:
            raise Unavailable(
                f"What listens on port {visit.port} did not answer in HTTP. "
                "For other protocols, use `stockade forward`.",
                code="bad_guest_response",
            ) from None

    @asynccontextmanager
    async def _patience(self, visit: Visit) -> AsyncIterator[None]:
        seconds = self._gateway.configured(Settings).answer_seconds
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise TimedOut(
                f"The server on port {visit.port} did not answer in {seconds:g} seconds."
            ) from None
