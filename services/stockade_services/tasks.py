"""Background work whose failures are seen and whose end is awaited."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Self, TypeVar

from stockade_services.errors import Unavailable
from stockade_services.logs import get_logger

T = TypeVar("T")
log = get_logger()


class Tasks:
    """Owns background tasks, logs their failures and cancels them on exit."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T], *, name: str = "task") -> asyncio.Task[T]:
        task = asyncio.create_task(work, name=name)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def every(self, seconds: float, step: Callable[[], Awaitable[object]], *, name: str) -> None:
        """Run `step` now, and again `seconds` after each run. A failed run does not end the loop."""

        async def loop() -> None:
            waiting = False
            while True:
                try:
                    await step()
                    waiting = False
                except Unavailable as error:
                    if not waiting:
                        log.warning("loop is waiting for a peer", loop=name, code=error.code)
                    waiting = True
                except Exception:
                    log.exception("loop step failed", loop=name)
                await asyncio.sleep(seconds)

        self.spawn(loop(), name=name)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("task failed", task=task.get_name(), exc_info=error)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running, timeout=1)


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
