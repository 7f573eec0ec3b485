"""Background work whose failures are seen and whose end is awaited."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Self, TypeVar

from stockade_services import disk
from stockade_services.errors import TimedOut, Unavailable
from stockade_services.logs import get_logger

T = TypeVar("T")
FAILURES_BEFORE_UNHEALTHY = 3
FIRST_RESTART_SECONDS = 0.1
STEADY_SECONDS = 5.0
"""A restarted task that has run this long is well again. It is also the longest wait before a restart."""
IDLE_SLOWDOWN = 30
LONGEST_IDLE_SECONDS = 60.0
log = get_logger()
_failing: set[asyncio.Task[Any]] = set()


def failing() -> list[str]:
    """The names of this process's tasks that have lately died, and of its loops that keep failing."""
    return sorted({task.get_name() for task in _failing})


class Tasks:
    """Owns background tasks, logs their failures and cancels them on exit."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T], *, name: str = "task") -> asyncio.Task[T]:
        """Run `work` once. What must run for as long as the daemon does belongs in `keep` or `every`."""
        task = asyncio.create_task(work, name=name)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def keep(self, work: Callable[[], Awaitable[object]], *, name: str) -> None:
        """Run `work`, which should never end, and start it again whenever it does."""

        async def loop() -> None:
            clock, delay = asyncio.get_running_loop(), FIRST_RESTART_SECONDS
            while True:
                steady = clock.call_later(STEADY_SECONDS, _failing.discard, task)
                try:
                    error = await _failure_of(work)
                finally:
                    steady.cancel()
                delay = min(2 * delay, STEADY_SECONDS) if task in _failing else FIRST_RESTART_SECONDS
                _failing.add(task)
                log.error("task ended, and will be restarted", task=name, exc_info=error)
                await asyncio.sleep(delay)

        task: asyncio.Task[None] = self.spawn(loop(), name=name)

    def every(
        self,
        seconds: float,
        step: Callable[[], Awaitable[object]],
        *,
        name: str,
        news: asyncio.Event | None = None,
    ) -> None:
        """Run `step` now, and again `seconds` after each run. A failed run does not end the loop.

        Given `news`, it keeps that pace only while the event is being set, and otherwise slows right down.
        """

        async def loop() -> None:
            waiting, failures = False, 0
            while True:
                if news:
                    news.clear()
                error = await _failure_of(step)
                # A peer and the disk answer for their own health.
                blocked = isinstance(error, Unavailable | TimedOut) or disk.is_full_error(error)
                if blocked and not waiting:
                    log.warning("loop is waiting for a peer or for space", loop=name, exc_info=error)
                waiting, failures = blocked, failures + 1 if error and not blocked else 0
                if failures:
                    log.error("loop step failed", loop=name, exc_info=error)
                (_failing.add if failures >= FAILURES_BEFORE_UNHEALTHY else _failing.discard)(task)
                await asyncio.sleep(seconds)
                if news and not error:
                    await wait(news, min(seconds * IDLE_SLOWDOWN, LONGEST_IDLE_SECONDS))

        task: asyncio.Task[None] = self.spawn(loop(), name=name)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        _failing.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("task failed", task=task.get_name(), exc_info=error)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running, timeout=1)


async def _failure_of(work: Callable[[], Awaitable[object]]) -> BaseException | None:
    """Awaiting something that was cancelled raises as being cancelled does, and must not end a loop."""
    try:
        await work()
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        return error
    except Exception as error:
        return error
    return None


async def wait(event: asyncio.Event, seconds: float | None) -> None:
    """Until the event is set, or that long has passed."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def to_completion(work: Coroutine[Any, Any, T]) -> T:
    """Finish `work` even if the caller is cancelled meanwhile, and only then pass the cancellation on."""
    task = asyncio.create_task(work)
    cancelled: asyncio.CancelledError | None = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from (None if task.cancelled() else task.exception())
    return task.result()
