"""As much of PostgreSQL's protocol as it takes to route a connection."""

import struct
from collections.abc import Awaitable, Callable

from stockade_services.errors import InvalidArgument

CANCEL_REQUEST, SSL_REQUEST, GSS_REQUEST = 80877102, 80877103, 80877104
_PROTOCOL_MAJOR = 3
_MAX_STARTUP_BYTES = 10_000
_MAX_GREETING_BYTES = 1 << 16


class Wire:
    """One end of a connection. `receive` returns nothing once the other has closed."""

    def __init__(
        self, receive: Callable[[], Awaitable[bytes]], send: Callable[[bytes], Awaitable[None]]
    ) -> None:
        self.send = send
        self._receive = receive
        self._pending = b""

    async def read(self) -> bytes:
        data, self._pending = self._pending, b""
        return data or await self._receive()

    async def exactly(self, count: int) -> bytes:
        while len(self._pending) < count:
            if not (data := await self._receive()):
                raise ConnectionResetError
            self._pending += data
        data, self._pending = self._pending[:count], self._pending[count:]
        return data

    async def first_packet(self) -> tuple[int, bytes]:
        """A client's opening packet, as its code and the rest."""
        length, code = struct.unpack("!II", await self.exactly(8))
        if not 8 <= length <= _MAX_STARTUP_BYTES:
            raise InvalidArgument("This port speaks PostgreSQL's protocol, and that was not it.")
        return code, await self.exactly(length - 8)

    async def message(self) -> bytes:
        """One whole message of a server's greeting."""
        header = await self.exactly(5)
        if not 4 <= (length := int.from_bytes(header[1:])) <= _MAX_GREETING_BYTES:
            raise ConnectionResetError
        return header + await self.exactly(length - 4)

    async def carry_to(self, other: "Wire") -> None:
        while data := await self.read():
            await other.send(data)


def packet(code: int, body: bytes) -> bytes:
    return struct.pack("!II", len(body) + 8, code) + body


def parse_startup(code: int, body: bytes) -> dict[bytes, bytes]:
    fields = body.split(b"\0")
    pairs, end = fields[:-2], fields[-2:]
    if code >> 16 != _PROTOCOL_MAJOR or end != [b"", b""] or len(pairs) % 2 or not all(pairs[::2]):
        raise InvalidArgument("That was not a start-up packet of version 3 of PostgreSQL's protocol.")
    return dict(zip(pairs[::2], pairs[1::2], strict=True))


def startup(code: int, parameters: dict[bytes, bytes]) -> bytes:
    return packet(code, b"".join(name + b"\0" + value + b"\0" for name, value in parameters.items()) + b"\0")


def refusal(sqlstate: str, text: str) -> bytes:
    body = f"SFATAL\0VFATAL\0C{sqlstate}\0M{text.replace(chr(0), ' ')}\0\0".encode(errors="replace")
    return b"E" + (len(body) + 4).to_bytes(4) + body
