"""Firecracker's HTTP API. A VMM may have been taken over by its guest, so replies are bounded."""

import asyncio
import json
from typing import Any

import h11

from stockade_hostd.vmm.firecracker.jail import API_SOCKET, Jail
from stockade_hostd.vmm.firecracker.requests import Request
from stockade_hostd.vmm.qmp import VmmError

# Long enough to write out the RAM of a large guest. Callers set the deadlines that users see.
_CALL_SECONDS = 600
_REPLY_LIMIT_BYTES = 64 << 10


class Refused(VmmError):
    """Firecracker answered, and said no."""


async def call(jail: Jail, request: Request) -> dict[str, Any]:
    """Uses a connection of its own, so that a cancelled call leaves no reply for the next to read."""
    name = f"{request.method} {request.path}"
    try:
        async with asyncio.timeout(_CALL_SECONDS):
            status, content = await _exchange(jail, request)
        reply = json.loads(content or b"{}")
    except (OSError, ValueError, RecursionError, h11.ProtocolError) as error:
        raise VmmError(f"Firecracker did not answer {name} ({type(error).__name__}).") from None
    if not isinstance(reply, dict):
        raise VmmError(f"Firecracker's answer to {name} is not an object.")
    if status >= 300:
        raise Refused(f"Firecracker refused {name}: {str(reply.get('fault_message'))[:400]}")
    return reply


async def _exchange(jail: Jail, request: Request) -> tuple[int, bytes]:
    loop, http = asyncio.get_running_loop(), h11.Connection(h11.CLIENT)
    body = b"" if request.body is None else json.dumps(request.body).encode()
    headers = [("Host", "firecracker")]
    if body:
        headers += [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    head = h11.Request(method=request.method, target=request.path, headers=headers)
    status, content, received = 0, b"", 0
    with jail.connect(API_SOCKET) as connection:
        await loop.sock_sendall(connection, http.send(head) + body)
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                data = await loop.sock_recv(connection, _REPLY_LIMIT_BYTES)
                if not data or (received := received + len(data)) > _REPLY_LIMIT_BYTES:
                    raise ConnectionError("The reply was cut short or is too long.")
                http.receive_data(data)
            elif isinstance(event, h11.Response):
                status = event.status_code
            elif isinstance(event, h11.Data):
                content += event.data
    return status, content
