"""Running the steps of an operation so that none is still at work when its clean-up begins."""

import asyncio
import copy
import errno
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from stockade_services import telemetry
from stockade_services.errors import DiskFull
from stockade_services.tasks import to_completion

P = ParamSpec("P")
A = TypeVar("A")
B = TypeVar("B")


async def in_thread(work: Callable[P, A], *args: P.args, **kwargs: P.kwargs) -> A:
    """A thread cannot be cancelled, so a cancellation waits for it."""
    return await to_completion(asyncio.to_thread(work, *args, **kwargs))


async def together(first: Coroutine[Any, Any, A], second: Coroutine[Any, Any, B]) -> tuple[A, B]:
    """Runs both at once. If one fails, the other is stopped, and then that failure is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            one, other = group.create_task(first), group.create_task(second)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__
    return one.result(), other.result()


@contextmanager
def needing_space(purpose: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise DiskFull(f"The host has no space left to {purpose}. Free some and try again.") from error


class Stopwatch:
    """The milliseconds that each stage took."""

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._stages: dict[str, float] = {}

    async def time(self, stage: str, work: Awaitable[A]) -> A:
        start = time.perf_counter()
        with telemetry.stage(stage):
            result = await work
        self._stages[stage] = round((time.perf_counter() - start) * 1000, 2)
        return result

    def fork(self) -> "Stopwatch":
        """One that shares the stages so far, and no later ones."""
        return copy.deepcopy(self)

    @property
    def elapsed_ms(self) -> float:
        return round((time.perf_counter() - self._start) * 1000, 2)

    def stages(self) -> dict[str, float]:
        return self._stages | {"total": self.elapsed_ms}
