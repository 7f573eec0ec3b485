"""Ends a request that is still open when what admitted it no longer holds.

Each face runs every request inside `Cutoff.guarding`, and whatever admits a request calls `lasts_while`.
So a route has nothing to do, and cannot opt out.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Hashable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from stockade_gateway.core.principal import Requester, requester
from stockade_services.errors import StockadeError
from stockade_services.logs import get_logger

T = TypeVar("T", bound=Hashable)
Judge = Callable[[Collection[T]], Awaitable[Mapping[T, StockadeError]]]
"""Is given its subjects in all open requests at once, and returns those that it now refuses."""

CHECK_SECONDS = 1.0
_GRACE_SECONDS = 0.5
"""For a request that has just ended its own key, and has yet to send its answer."""
_JUDGE_SECONDS = 10.0
log = get_logger()


def lasts_while(judge: Judge[T], subject: T) -> None:
    """The request in hand is cut once `judge` refuses `subject`."""
    if current := requester.get():
        current.conditions.add((judge, subject))


class Cutoff:
    """It asks the database, so it sees what any gateway did, but only about requests that have lasted."""

    def __init__(self) -> None:
        self._open: dict[asyncio.Timeout, Requester] = {}
        self._busy = asyncio.Event()

    @asynccontextmanager
    async def guarding(self, who: Requester) -> AsyncIterator[None]:
        """Cancels the block when it is cut, and then raises the refusal."""
        requester.set(who)
        try:
            async with asyncio.timeout(None) as deadline:
                self._open[deadline] = who
                self._busy.set()
                try:
                    yield
                finally:
                    del self._open[deadline]
        except TimeoutError:
            if who.cut_by:
                raise who.cut_by from None
            raise

    async def run(self) -> None:
        while True:
            if not self._open:
                self._busy.clear()
                await self._busy.wait()
            earlier = list(self._open)
            await asyncio.sleep(CHECK_SECONDS)
            await self._check({one: self._open[one] for one in earlier if one in self._open})

    async def _check(self, lasting: Mapping[asyncio.Timeout, Requester]) -> None:
        asked = defaultdict[Judge[Any], defaultdict[Hashable, list[asyncio.Timeout]]](
            lambda: defaultdict(list)
        )
        for deadline, who in lasting.items():
            for judge, subject in who.conditions:
                asked[judge][subject].append(deadline)
        for judge, subjects in asked.items():
            try:
                async with asyncio.timeout(_JUDGE_SECONDS):
                    refused = await judge(subjects.keys())
            except Exception as error:  # An outage of the database must not end every running command.
                log.warning("open requests could not be checked", error=type(error).__name__)
                continue
            for subject, refusal in refused.items():
                for deadline in subjects[subject]:
                    if (current := self._open.get(deadline)) and not current.cut_by:
                        current.cut_by = refusal
                        deadline.reschedule(asyncio.get_running_loop().time() + _GRACE_SECONDS)
