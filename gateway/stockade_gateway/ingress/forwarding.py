"""Carries one HTTP request or one WebSocket to a guest's server. All that comes back is untrusted."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import h11
from starlette.types import Receive, Scope, Send

from stockade_gateway.ingress.ports import Ports, Settings
from stockade_gateway.ingress.proxy_request import ProxyRequest
from stockade_gateway.ingress.sockets import GuestSocket
from stockade_gateway.ingress.tunnel import Tunnel, until_first_ends
from stockade_services.errors import InvalidArgument, TimedOut, Unavailable

_MAX_HEAD_BYTES = 64 << 10


@dataclass
class Forwarding:
    _ports: Ports
    _settings: Settings

    async def forward(self, proxied: ProxyRequest, scope: Scope, receive: Receive, send: Send) -> None:
        """Answers an ASGI request. Whoever calls this has authenticated `proxied.principal`."""
        async with self._ports.connect(
            proxied.principal, proxied.sandbox_id, proxied.port, scope["type"], proxied.via
        ) as tunnel:
            if scope["type"] == "http":
                await self._exchange(proxied, tunnel, scope, receive, send)
            else:
                await receive()
                async with self._patience(proxied):
                    guest = await GuestSocket.open(tunnel, proxied, scope)
                await guest.relay(receive, send)

    async def _exchange(
        self, proxied: ProxyRequest, tunnel: Tunnel, scope: Scope, receive: Receive, send: Send
    ) -> None:
        parser = h11.Connection(h11.CLIENT, _MAX_HEAD_BYTES)
        headers = [*proxied.request_headers(scope), (b"connection", b"close")]
        if b"transfer-encoding" in dict(scope["headers"]):
            headers.append((b"transfer-encoding", b"chunked"))
        try:
            head = parser.send(h11.Request(method=scope["method"], target=proxied.target, headers=headers))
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
            async with self._patience(proxied):
                while isinstance(response := await next_event(), h11.InformationalResponse):
                    await asyncio.sleep(0)
            if not isinstance(response, h11.Response) or response.status_code > 599:
                raise h11.RemoteProtocolError("no response")
            answer = proxied.response_headers(response.headers)
            await send({"type": "http.response.start", "status": response.status_code, "headers": answer})
            while isinstance(event := await next_event(), h11.Data):
                await send({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
            await send({"type": "http.response.body"})

        try:
            await until_first_ends(upload(), download())
        except h11.RemoteProtocolError:
            raise Unavailable(
                f"What listens on port {proxied.port} did not answer in HTTP. "
                "For other protocols, use `stockade forward`.",
                code="bad_guest_response",
            ) from None

    @asynccontextmanager
    async def _patience(self, proxied: ProxyRequest) -> AsyncIterator[None]:
        seconds = self._settings.answer_seconds
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise TimedOut(
                f"The server on port {proxied.port} did not answer in {seconds:g} seconds."
            ) from None
