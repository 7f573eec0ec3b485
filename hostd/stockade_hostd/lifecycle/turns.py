"""Starts take turns, so that the first of a burst answer early and do not all finish with the last."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

# A start that takes longer is waiting for storage, for auditd or for a guest that will not answer.
_TURN_SECONDS = 1.5


class Turns:
    """One org's starts go in the order in which they came. Orgs alternate, so that none waits for a burst."""

    def __init__(self, at_once: int, seconds: float = _TURN_SECONDS) -> None:
        self._at_once = at_once
        self._seconds = seconds
        self._held: set[asyncio.Future[None]] = set()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._spare = asyncio.Event()
        self._spare.set()

    @asynccontextmanager
    async def take(self, org_id: str) -> AsyncIterator[None]:
        """A block that outlasts its turn carries on, beside the next."""
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[None] = loop.create_future()
        self._waiting.setdefault(org_id, deque()).append(turn)
        self._hand_out()
        overdue = None
        try:
            await turn
            overdue = loop.call_later(self._seconds, self._give_back, turn)
            yield
        finally:
            if overdue:
                overdue.cancel()
            self._give_back(turn)

    async def spare(self) -> None:
        """Returns when there is a turn that no start wants."""
        await self._spare.wait()

    def _give_back(self, turn: asyncio.Future[None]) -> None:
        self._held.discard(turn)
        self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting and len(self._held) < self._at_once:
            org_id = next(iter(self._waiting))
            queue = self._waiting.pop(org_id)
            turn = queue.popleft()
            if queue:
                self._waiting[org_id] = queue
            if not turn.cancelled():
                self._held.add(turn)
                turn.set_result(None)
        (self._spare.set if len(self._held) < self._at_once else self._spare.clear)()
