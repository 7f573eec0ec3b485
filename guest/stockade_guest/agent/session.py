"""Streams: the operations that the host has open, each with its own flow control."""

import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping

from stockade_guest.agent import failures, wire
from stockade_guest.agent.failures import Failure
from stockade_guest.agent.link import Link
from stockade_guest.agent.loop import Callback, Loop
from stockade_guest.agent.wire import Json


def _ignore(*_: object) -> None:
    return None


class Stream:
    """One operation. Its handler sets the callbacks that it needs."""

    def __init__(self, session: "Session", stream_id: int) -> None:
        self.on_data: Callable[[bytes], None] = _ignore
        self.on_end: Callback = _ignore
        self.on_credit: Callback = _ignore
        self.on_close: Callback = _ignore
        """Runs once, however the stream ends."""
        self.is_open = True
        self.was_lost = False
        """The session broke, so the host may come back for the rest."""
        self.spent = 0
        self.acknowledged = 0
        self._session = session
        self._id = stream_id
        self._owed = 0
        self._backlog: deque[bytes] = deque()
        self._outcome: Json | None = None

    @property
    def has_credit(self) -> bool:
        return self.is_open and self.spent - self.acknowledged < wire.WINDOW

    def send(self, data: bytes) -> None:
        self._spend(wire.encode(wire.DATA, self._id, data))

    def message(self, value: Json) -> None:
        self._spend(wire.encode_json(wire.MESSAGE, self._id, value))

    def consumed(self, data: bytes) -> None:
        """Lets the host send as much again."""
        self._owed += len(data) + wire.FRAME_COST
        if self._owed >= wire.CREDIT_BATCH and self.is_open:
            self._session.link.send(wire.encode(wire.CREDIT, self._id, wire.AMOUNT.pack(self._owed)))
            self._owed = 0

    def credit(self, amount: int) -> None:
        self.acknowledged += amount
        while self._backlog and self.has_credit:
            self._spend(self._backlog.popleft())
        if self._outcome:
            self._conclude(self._outcome)
        elif self.has_credit:
            self.on_credit()

    def pour(self, parts: Iterator[bytes | Json]) -> None:
        """Sends parts as credit allows, then finishes."""

        def pump() -> None:
            while self.has_credit:
                part = next(parts, None)
                if part is None:
                    self.finish({})
                elif isinstance(part, bytes):
                    self.send(part)
                else:
                    self.message(part)

        self.on_credit = pump
        pump()

    def finish_in_thread(self, work: Callable[[], Json]) -> None:
        def run() -> Callback:
            try:
                result = work()
            except Exception as error:
                failure = error
                return lambda: self.fail(failure)
            return lambda: self.finish(result)

        self._session.loop.in_thread(run)

    def finish(self, result: Json) -> None:
        self._conclude({"result": result})

    def fail(self, error: Exception) -> None:
        self._conclude({"error": failures.describe(error)})

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            del self._session.streams[self._id]
            self.on_close()
            self.on_data = self.on_end = self.on_credit = self.on_close = _ignore

    def _spend(self, frame: bytes) -> None:
        """A sender should stop when credit runs out. What it cannot help sending waits for more."""
        if self.has_credit:
            self.spent += wire.payload_size(frame) + wire.FRAME_COST
            self._session.link.send(frame)
        elif self.is_open:
            self._backlog.append(frame)

    def _conclude(self, outcome: Json) -> None:
        if self._backlog:
            self._outcome = self._outcome or outcome
        elif self.is_open:
            self._session.link.send(wire.encode_json(wire.CLOSE, self._id, outcome))
            self.close()


Operation = Callable[[Stream, Json], Json | None]
"""Returns its result, or None to keep the stream open."""


class Session:
    def __init__(self, loop: Loop, link: Link, operations: Mapping[str, Operation]) -> None:
        self.loop = loop
        self.link = link
        self.streams: dict[int, Stream] = {}
        self._operations = operations
        self._decoder = wire.Decoder()
        link.on_bytes = self._receive

    def _receive(self, data: memoryview) -> None:
        for kind, stream_id, payload in self._decoder.feed(data):
            if kind == wire.SYNC:
                self._restart(payload)
                continue
            if kind == wire.OPEN:
                self.streams[stream_id] = Stream(self, stream_id)
            if stream := self.streams.get(stream_id):
                try:
                    self._deliver(stream, kind, payload)
                except Exception as error:
                    stream.fail(error)

    def _deliver(self, stream: Stream, kind: int, payload: bytes) -> None:
        if kind == wire.OPEN:
            self._begin(stream, json.loads(payload))
        elif kind == wire.DATA:
            stream.on_data(payload)
        elif kind == wire.CREDIT:
            stream.credit(wire.AMOUNT.unpack(payload)[0])
        elif kind == wire.END:
            stream.on_end()
        else:
            stream.close()

    def _begin(self, stream: Stream, request: Json) -> None:
        operation = (
            self._gather if request["op"] == wire.LONG_REQUEST else self._operations.get(request["op"])
        )
        if operation is None:
            raise Failure(failures.INVALID, f"this sandbox's agent cannot do {request['op']!r}")
        if (result := operation(stream, request)) is not None:
            stream.finish(result)

    def _gather(self, stream: Stream, request: Json) -> Json | None:
        parts: list[bytes] = []

        def add(data: bytes) -> None:
            parts.append(data)
            stream.consumed(data)

        def end() -> None:
            stream.on_data = stream.on_end = _ignore
            self._begin(stream, json.loads(b"".join(parts)) | {"is_long": True})

        stream.on_data, stream.on_end = add, end
        return None

    def _restart(self, nonce: bytes) -> None:
        for stream in list(self.streams.values()):
            stream.was_lost = True
            stream.close()
        self.link.discard_unsent()
        self.link.send(wire.MARKER + nonce + bytes([wire.VERSION]))
