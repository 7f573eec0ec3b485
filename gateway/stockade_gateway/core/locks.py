"""Named locks that keep the work of all gateways on one thing in order, across several transactions."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from stockade_gateway.core.advisory_locks import AdvisoryLocks
from stockade_services.tasks import Tasks

T = TypeVar("T")

POLL_SECONDS = 0.05


class Locks:
    def __init__(self, shared: AdvisoryLocks, tasks: Tasks) -> None:
        self._tasks = tasks
        self._shared = shared
        self._locks: dict[str, asyncio.Lock] = {}
        self._users: Counter[str] = Counter()

    @asynccontextmanager
    async def take(self, name: str) -> AsyncIterator[None]:
        """A sandbox's id is the lock of its start, hibernation and wake. A delete never waits for it."""
        async with self._here(name):
            while not await self._shared.attempt(name):
                await asyncio.sleep(POLL_SECONDS)
            yield

    @asynccontextmanager
    async def take_if_free(self, name: str) -> AsyncIterator[bool]:
        if self.is_taken(name):
            yield False
        else:
            async with self._here(name):
                yield await self._shared.attempt(name)

    def is_taken(self, name: str) -> bool:
        """By this gateway."""
        return name in self._locks

    @asynccontextmanager
    async def _here(self, name: str) -> AsyncIterator[None]:
        lock = self._locks.setdefault(name, asyncio.Lock())
        self._users[name] += 1
        try:
            async with lock:
                try:
                    yield
                finally:
                    await self._shared.release(name)
        finally:
            self._users[name] -= 1
            if not self._users[name]:
                del self._users[name], self._locks[name]

    async def carry_out(self, work: Coroutine[Any, Any, T]) -> T:
        """The work goes on if the caller is cancelled. Only the gateway's own stop interrupts it."""

        async def outcome() -> tuple[T] | Exception:
            try:
                return (await work,)
            except Exception as error:
                return error

        result = await asyncio.shield(self._tasks.spawn(outcome()))
        if isinstance(result, Exception):
            raise result
        return result[0]
