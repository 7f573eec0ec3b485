"""Keeps this gateway's work on one sandbox in order, and safe from a caller that hangs up."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from stockade_gateway.gateway import Gateway

T = TypeVar("T")


class Turns:
    def __init__(self, gateway: Gateway) -> None:
        self._tasks = gateway.tasks
        self._locks: dict[str, asyncio.Lock] = {}
        self._users: Counter[str] = Counter()

    @asynccontextmanager
    async def take(self, name: str) -> AsyncIterator[None]:
        """A sandbox's id is the turn of its start, hibernation and wake. A delete never waits for it."""
        lock = self._locks.setdefault(name, asyncio.Lock())
        self._users[name] += 1
        try:
            async with lock:
                yield
        finally:
            self._users[name] -= 1
            if not self._users[name]:
                del self._users[name], self._locks[name]

    def is_taken(self, name: str) -> bool:
        return name in self._locks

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
