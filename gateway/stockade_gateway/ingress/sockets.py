"""WebSockets: one relayed to a guest's server, and one that carries a bare TCP stream."""

import asyncio
from contextlib import suppress
from typing import Self

from starlette.types import Message, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.client import ClientProtocol
from websockets.exceptions import InvalidState
from websockets.frames import EXTERNAL_CLOSE_CODES, CloseCode, Frame, Opcode
from websockets.protocol import State
from websockets.uri import WebSocketURI

from stockade_gateway.ingress.proxy_request import ProxyRequest
from stockade_gateway.ingress.tunnel import Tunnel, until_first_ends
from stockade_services.errors import StockadeError, Unavailable

MAX_MESSAGE_BYTES = 16 << 20


class GuestSocket:
    def __init__(self, tunnel: Tunnel, protocol: ClientProtocol) -> None:
        self._tunnel = tunnel
        self._protocol = protocol
        self._writing = asyncio.Lock()

    @classmethod
    async def open(cls, tunnel: Tunnel, proxied: ProxyRequest, scope: Scope) -> Self:
        path, _, query = proxied.target.decode("latin-1").partition("?")
        uri = WebSocketURI(False, "localhost", proxied.port, path, query)
        protocol = ClientProtocol(
            uri, subprotocols=scope.get("subprotocols") or None, max_size=MAX_MESSAGE_BYTES
        )
        request = protocol.connect()
        for name, value in proxied.request_headers(scope):
            if name != b"host":
                request.headers[name.decode("latin-1")] = value.decode("latin-1")
        protocol.send_request(request)
        opened = cls(tunnel, protocol)
        await opened._flush()
        while (
            protocol.state is State.CONNECTING
            and not protocol.handshake_exc
            and (data := await tunnel.read())
        ):
            protocol.receive_data(data)
        if protocol.state is State.CONNECTING or protocol.handshake_exc:
            raise Unavailable(
                f"The server on port {proxied.port} did not accept the WebSocket.", code="bad_guest_response"
            )
        return opened

    async def relay(self, receive: Receive, send: Send) -> None:
        await send({"type": "websocket.accept", "subprotocol": self._protocol.subprotocol})
        with suppress(OSError):  # The client has gone.
            await until_first_ends(self._inward(receive), self._outward(send))

    async def _inward(self, receive: Receive) -> None:
        while True:
            message = await receive()
            closed = message["type"] == "websocket.disconnect"
            with suppress(InvalidState):  # The guest has begun to close, which the other direction reports.
                if closed:
                    self._protocol.send_close(_sendable(message.get("code")), message.get("reason") or "")
                elif message.get("text") is not None:
                    self._protocol.send_text(message["text"].encode())
                else:
                    self._protocol.send_binary(message["bytes"])
            with suppress(StockadeError):
                await self._flush()
            if closed:
                return

    async def _outward(self, send: Send) -> None:
        protocol, pieces, opcode = self._protocol, bytearray(), Opcode.BINARY
        with suppress(StockadeError):
            while True:
                for frame in protocol.events_received():
                    if isinstance(frame, Frame) and frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                        opcode = opcode if frame.opcode is Opcode.CONT else frame.opcode
                        pieces += frame.data
                        if frame.fin:
                            await send(_message(opcode, bytes(pieces)))
                            pieces.clear()
                await self._flush()
                if protocol.state is not State.OPEN or not (data := await self._tunnel.read()):
                    break
                protocol.receive_data(data)
        said = protocol.close_rcvd
        code, reason = (_sendable(said.code), said.reason) if said else (CloseCode.INTERNAL_ERROR, "")
        await send({"type": "websocket.close", "code": code, "reason": reason})

    async def _flush(self) -> None:
        if data := b"".join(self._protocol.data_to_send()):
            async with self._writing:
                await self._tunnel.write(data)


async def carry_tcp(client: WebSocket, tunnel: Tunnel) -> None:
    """Binary messages are the stream. An empty one from the client ends its direction."""

    async def inward() -> None:
        ended = False
        while (message := await client.receive())["type"] != "websocket.disconnect":
            if not ended:
                data = message.get("bytes") or b""
                ended = not data
                with suppress(StockadeError):  # The other direction reports it.
                    await (tunnel.end() if ended else tunnel.write(data))

    async def outward() -> None:
        try:
            while data := await tunnel.read():
                await client.send_bytes(data)
        except StockadeError as error:
            await client.close(CloseCode.INTERNAL_ERROR, error.code)
        else:
            await client.close()

    await client.accept()
    with suppress(WebSocketDisconnect):
        await until_first_ends(inward(), outward())


def _message(opcode: Opcode, data: bytes) -> Message:
    content = {"text": data.decode(errors="replace")} if opcode is Opcode.TEXT else {"bytes": data}
    return {"type": "websocket.send", **content}


def _sendable(code: int | None) -> int:
    allowed = code is not None and (code in EXTERNAL_CLOSE_CODES or 3000 <= code < 5000)
    return code if allowed and code else CloseCode.NORMAL_CLOSURE
