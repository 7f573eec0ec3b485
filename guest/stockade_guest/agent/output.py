"""A process's recent output, and the streams that follow it."""

from collections import deque
from collections.abc import Callable

from stockade_guest.agent import wire
from stockade_guest.agent.loop import Loop
from stockade_guest.agent.session import Stream
from stockade_guest.agent.wire import Json

RETAINED_BYTES = 1 << 20
_MERGE_BELOW = 4096
_HOLD_SECONDS = 10.0


class _Follower:
    def __init__(self, stream: Stream, offset: int) -> None:
        self.stream = stream
        self.offset = offset
        self.in_flight: deque[tuple[int, int]] = deque()
        """For each frame not yet acknowledged, the stream's spending after it and its offset."""

    def needed_from(self) -> int:
        while self.in_flight and self.in_flight[0][0] <= self.stream.acknowledged:
            self.in_flight.popleft()
        return self.in_flight[0][1] if self.in_flight else self.offset


class Output:
    """With no follower the oldest output is dropped. With one nothing is, and the process has to wait."""

    def __init__(self, loop: Loop, on_room: Callable[[], None]) -> None:
        self.end = 0
        self.weight = 0
        self._loop = loop
        self._on_room = on_room
        self._chunks: deque[tuple[int, int, bytes]] = deque()
        self._followers: list[_Follower] = []
        self._exit: Json | None = None

    @property
    def is_full(self) -> bool:
        return self.weight > RETAINED_BYTES

    def append(self, channel: int, data: bytes) -> None:
        chunks = self._chunks
        if chunks and chunks[-1][1] == channel and len(chunks[-1][2]) < _MERGE_BELOW:
            chunks[-1] = (chunks[-1][0], channel, chunks[-1][2] + data)
        else:
            chunks.append((self.end, channel, data))
            self.weight += wire.FRAME_COST
        self.end += len(data)
        self.weight += len(data)
        self._feed_all()

    def conclude(self, exit_status: Json) -> None:
        self._exit = exit_status
        self._feed_all()

    def follow(self, stream: Stream, offset: int) -> None:
        follower = _Follower(stream, min(offset, self.end))
        # The host is back, so the places kept for it are no longer needed.
        self._followers = [other for other in self._followers if other.stream.is_open]
        self._followers.append(follower)
        stream.on_credit = self._make_room
        stream.on_close = lambda: self._leave(follower)
        self._make_room()

    def _leave(self, follower: _Follower) -> None:
        def forget() -> None:
            if follower in self._followers:
                self._followers.remove(follower)
                if self._exit is None:
                    self._make_room()

        if follower.stream.was_lost:
            self._loop.later(_HOLD_SECONDS, forget)
        else:
            forget()

    def _make_room(self) -> None:
        self._feed_all()
        if not self.is_full:
            self._on_room()

    def _feed_all(self) -> None:
        for follower in self._followers[:]:
            self._feed(follower)
        if self.is_full:
            needed_from = min((follower.needed_from() for follower in self._followers), default=self.end)
            while self.is_full and self._chunks[0][0] + len(self._chunks[0][2]) <= needed_from:
                self.weight -= len(self._chunks.popleft()[2]) + wire.FRAME_COST

    def _feed(self, follower: _Follower) -> None:
        stream = follower.stream
        if not stream.has_credit and follower.offset < self.end:
            return
        unsent = []
        for chunk in reversed(self._chunks):
            if chunk[0] + len(chunk[2]) <= follower.offset:
                break
            unsent.append(chunk)
        for offset, channel, data in reversed(unsent):
            if not stream.has_credit:
                return
            start = max(offset, follower.offset)
            stream.send(wire.OUTPUT.pack(channel, start) + data[start - offset :])
            follower.needed_from()
            follower.in_flight.append((stream.spent, start))
            follower.offset = offset + len(data)
        if self._exit is not None:
            stream.finish(self._exit)
