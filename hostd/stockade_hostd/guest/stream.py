"""One operation on the channel, with flow control in both directions."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Protocol, Self

from stockade_guest.agent import wire
from stockade_guest.agent.wire import Json
from stockade_hostd.guest import replies
from stockade_services import errors

ANSWER_SECONDS = 60.0
"""How long a guest may stay silent when it has nothing to wait for."""
_GATHER_BYTES, _GATHER_SECONDS = 1 << 20, 0.02


class Carrier(Protocol):
    """What a stream needs of its connection."""

    def write(self, frame: bytes) -> None: ...

    def release(self, stream_id: int, *, unfinished: bool) -> None: ...

    def went_unanswered(self, seconds: float) -> None: ...


class Stream:
    """Use it in a `with` block: leaving early makes the guest give the operation up."""

    def __init__(self, carrier: Carrier, stream_id: int) -> None:
        self.result: Json = {}
        """Set when `receive` returns None."""
        self._carrier = carrier
        self._id = stream_id
        self._inbox: deque[tuple[int, bytes]] = deque()
        self._unacknowledged_in = 0
        self._unacknowledged_out = 0
        self._owed = 0
        self._closing: bytes | None = None
        self._failure: errors.StockadeError | None = None
        self._changed = asyncio.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._carrier.release(self._id, unfinished=not self._is_over)

    @property
    def _is_over(self) -> bool:
        return self._closing is not None or self._failure is not None

    async def receive(self, timeout: float | None = ANSWER_SECONDS) -> bytes | Json | None:
        """The next data or message, or None once the operation has succeeded."""
        if not self._inbox and not self._is_over:
            await self._until(lambda: bool(self._inbox), timeout)
        if not self._inbox:
            self._settle()
            return None
        kind, payload = self._inbox.popleft()
        self._owed += len(payload) + wire.FRAME_COST
        if self._owed >= wire.CREDIT_BATCH and not self._is_over:
            self._carrier.write(wire.encode(wire.CREDIT, self._id, wire.AMOUNT.pack(self._owed)))
            self._unacknowledged_in -= self._owed
            self._owed = 0
        return payload if kind == wire.DATA else replies.parse(payload)

    async def message(self, timeout: float | None = ANSWER_SECONDS) -> Json:
        part = await self.receive(timeout)
        if not isinstance(part, dict):
            raise replies.malformed("no message where one was due")
        return part

    async def data(self, timeout: float | None = ANSWER_SECONDS) -> bytes | None:
        part = await self.receive(timeout)
        if isinstance(part, dict):
            raise replies.malformed("a message where data was due")
        return part

    async def gathered(self) -> bytes | None:
        """As `data`, with what soon follows it. Each process that passes data on pays by the message."""
        parts, size, until = [], 0, time.monotonic() + _GATHER_SECONDS
        while size < _GATHER_BYTES and (data := await self.data()) is not None:
            parts.append(data)
            size += len(data) + wire.FRAME_COST
            if time.monotonic() > until and not self._inbox:
                break
        return b"".join(parts) if parts else None

    async def outcome(self, timeout: float | None = ANSWER_SECONDS) -> Json:
        if await self.receive(timeout) is not None:
            raise replies.malformed("more than was asked for")
        return self.result

    async def send(self, data: bytes, timeout: float | None = ANSWER_SECONDS) -> None:
        """Waits for credit. Raises if the operation has failed, and drops the data if it has ended well."""
        sent = 0
        while sent < len(data):
            if self._unacknowledged_out >= wire.WINDOW:
                await self._until(lambda: self._unacknowledged_out < wire.WINDOW, timeout)
            if self._is_over:
                self._settle()
                return
            frame = wire.encode_data(self._id, data[sent : sent + wire.CHUNK])
            sent += wire.payload_size(frame)
            self._unacknowledged_out += wire.payload_size(frame) + wire.FRAME_COST
            self._carrier.write(frame)

    def end(self) -> None:
        if not self._is_over:
            self._carrier.write(wire.encode(wire.END, self._id))

    def deliver(self, kind: int, payload: bytes) -> None:
        if self._closing is not None:
            raise wire.BrokenFrame("a frame followed the last")
        if kind in (wire.DATA, wire.MESSAGE):
            if self._unacknowledged_in >= wire.WINDOW:
                raise wire.BrokenFrame("it sent without credit")
            self._unacknowledged_in += len(payload) + wire.FRAME_COST
            self._inbox.append((kind, payload))
        elif kind == wire.CLOSE:
            self._closing = payload
        elif kind == wire.CREDIT and len(payload) == wire.AMOUNT.size:
            (amount,) = wire.AMOUNT.unpack(payload)
            if not wire.CREDIT_BATCH <= amount <= self._unacknowledged_out:
                raise wire.BrokenFrame("it gave credit that it did not owe")
            self._unacknowledged_out -= amount
        else:
            raise wire.BrokenFrame("it sent a frame that only the host may")
        self._changed.set()

    def fail(self, error: errors.StockadeError) -> None:
        """What has arrived can still be received."""
        if not self._is_over:
            self._failure = error
            self._changed.set()

    def _settle(self) -> None:
        if self._failure:
            raise self._failure
        assert self._closing is not None
        self.result = replies.result_of(self._closing)

    async def _until(self, ready: Callable[[], bool], timeout: float | None) -> None:
        try:
            async with asyncio.timeout(timeout):
                while not ready() and not self._is_over:
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            assert timeout is not None
            self._carrier.went_unanswered(timeout)
            message = f"The sandbox did not answer before the timeout of {timeout:.0f} s."
            raise errors.TimedOut(message, code="guest_timeout") from None
