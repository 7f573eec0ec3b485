"""The connection to a guest's agent, made when it is needed and made again after it breaks."""

import asyncio
import json
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import cast

from stockade_guest.agent import wire
from stockade_guest.agent.wire import Json
from stockade_hostd.guest import replies
from stockade_hostd.guest.stream import ANSWER_SECONDS, Stream
from stockade_services import errors
from stockade_services.logs import get_logger

Dial = Callable[[], Awaitable[socket.socket]]

_DIAL_SECONDS = 10.0
_MAX_STALE_BYTES = 16 << 20
_MAX_UNSENT_BYTES = 64 << 20
_STRAY_ALLOWANCE = wire.WINDOW + 2 * wire.MAX_PAYLOAD
log = get_logger()


class Disconnected(errors.Unavailable):
    """The connection broke, as it does at a snapshot. The guest may well be there."""

    def __init__(self) -> None:
        message = "The connection to the sandbox was interrupted. Try again."
        super().__init__(message, code="guest_disconnected", retry_after=1)


class Stopped(errors.Conflict):
    def __init__(self) -> None:
        super().__init__("The sandbox ended or was hibernated during this call.", code="sandbox_stopped")


def _too_large() -> errors.TooLarge:
    return errors.TooLarge("The command and its environment are over 512 KiB. Upload a file instead.")


class Channel:
    def __init__(self, dial: Dial) -> None:
        self._dial = dial
        self._connection: _Connection | None = None
        self._connecting = asyncio.Lock()
        self._closed = False

    async def open(self, op: str, request: Json) -> Stream:
        return (await self.connect()).open({"op": op, **request})

    async def open_long(self, op: str, request: Json) -> Stream:
        """As `open`, for a request that may not fit in one frame."""
        whole = json.dumps({"op": op, **request}).encode()
        if len(whole) <= wire.MAX_REQUEST:
            return await self.open(op, request)
        if len(whole) > wire.MAX_LONG_REQUEST:
            raise errors.TooLarge("The command and its environment are over 2 MiB. Upload a file instead.")
        with ExitStack() as undo:
            stream = undo.enter_context(await self.open(wire.LONG_REQUEST, {}))
            try:
                await stream.send(whole)
            except errors.InvalidArgument:  # The agent of an older snapshot.
                raise _too_large() from None
            stream.end()
            undo.pop_all()
        return stream

    async def call(self, op: str, request: Json, timeout: float = ANSWER_SECONDS) -> Json:
        with await self.open(op, request) as stream:
            return await stream.outcome(timeout)

    async def connect(self, timeout: float = _DIAL_SECONDS) -> "_Connection":
        async with self._connecting:
            if not self._closed and not (self._connection and self._connection.is_alive):
                try:
                    async with asyncio.timeout(timeout):
                        link = await self._dial()
                        _, self._connection = await asyncio.get_running_loop().create_connection(
                            _Connection, sock=link
                        )
                except OSError:
                    raise (Stopped() if self._closed else Disconnected()) from None
            if self._closed:
                self.close()
                raise Stopped
            assert self._connection
            return self._connection

    def reset(self) -> None:
        if self._connection:
            self._connection.abort(Disconnected)

    def close(self) -> None:
        self._closed = True
        if self._connection:
            self._connection.abort(Stopped)


class _Connection(asyncio.Protocol):
    """One session. Requests follow the greeting without waiting for its answer."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self.is_alive = True
        self._greeting: bytes | None = wire.MARKER + secrets.token_hex(wire.NONCE_BYTES // 2).encode()
        self._buffer = bytearray()
        self._streams: dict[int, Stream] = {}
        self._last_id = 0
        self._last_heard = 0.0
        self._tolerated = _MAX_STALE_BYTES
        """How much may still arrive that nobody wants: the last session's, or an abandoned stream's."""

    def open(self, request: Json) -> Stream:
        if not self.is_alive:
            raise Disconnected
        if len(self._streams) >= wire.MAX_STREAMS:
            message = f"{wire.MAX_STREAMS} calls and connections are open to this sandbox already."
            raise errors.Exhausted(message, code="sandbox_limit_exceeded", retry_after=1)
        self._last_id = self._last_id % 0xFFFFFFFF + 1
        frame = wire.encode_json(wire.OPEN, self._last_id, request)
        if wire.payload_size(frame) > wire.MAX_REQUEST:
            raise _too_large()
        stream = self._streams[self._last_id] = Stream(self, self._last_id)
        self.write(frame)
        return stream

    def write(self, frame: bytes) -> None:
        if self.is_alive:
            self._transport.write(frame)
            if self._transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
                self.abort(Disconnected)

    def release(self, stream_id: int, *, unfinished: bool) -> None:
        self._streams.pop(stream_id, None)
        if unfinished:
            self._tolerated = min(self._tolerated + _STRAY_ALLOWANCE, wire.MAX_STREAMS * wire.WINDOW)
            self.write(wire.encode(wire.CLOSE, stream_id))

    def went_unanswered(self, seconds: float) -> None:
        """After total silence the two ends may be out of step, which a new session mends."""
        if time.monotonic() - self._last_heard >= seconds:
            self.abort(Disconnected)

    def abort(self, error: Callable[[], errors.StockadeError]) -> None:
        if self.is_alive:
            self.is_alive = False
            self._transport.abort()
            for stream in self._streams.values():
                stream.fail(error())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        assert self._greeting
        self.write(self._greeting)

    def connection_lost(self, exc: Exception | None) -> None:
        self.abort(Disconnected)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        try:
            if self._greeting and not self._find_greeting(self._greeting):
                return
            self._last_heard = time.monotonic()
            for kind, stream_id, payload in wire.take_frames(self._buffer):
                if stream := self._streams.get(stream_id):
                    stream.deliver(kind, payload)
                else:
                    self._tolerate(len(payload) + wire.FRAME_COST)
        except wire.BrokenFrame as broken:
            log.warning("a guest broke the agent protocol", fault=str(broken))
            self.abort(lambda: replies.malformed("something that breaks its protocol"))

    def _find_greeting(self, greeting: bytes) -> bool:
        found = self._buffer.find(greeting)
        stale = found if found >= 0 else max(0, len(self._buffer) - len(greeting))
        del self._buffer[:stale]
        self._tolerate(stale)
        if found < 0 or len(self._buffer) == len(greeting):
            return False
        version = self._buffer[len(greeting)]
        if version != wire.VERSION:
            message = f"The sandbox's agent speaks protocol {version}, and this host speaks {wire.VERSION}."
            self.abort(lambda: errors.Conflict(message, code="guest_protocol_version"))
            return False
        del self._buffer[: len(greeting) + 1]
        self._greeting = None
        return True

    def _tolerate(self, size: int) -> None:
        self._tolerated -= size
        if self._tolerated < 0:
            raise wire.BrokenFrame("it keeps sending what nobody asked for")
