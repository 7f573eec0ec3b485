"""Asking another service for part of a page. The rest is shown even if it does not answer."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from stockade_gateway.audit.log import AuditLog
from stockade_gateway.http.errors import explain
from stockade_services.errors import StockadeError, TimedOut

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
DEADLINE_SECONDS = 8.0
"""For one call. A person is waiting."""


@dataclass(frozen=True)
class Part(Generic[T_co]):
    """With neither, it was not asked for."""

    value: T_co | None = None
    error: StockadeError | None = None


async def load(work: Awaitable[T], service: str, advice: str = "Try again shortly.") -> Part[T]:
    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            return Part(await work)
    except TimeoutError:
        return Part(error=TimedOut(f"{service} did not answer within {DEADLINE_SECONDS:g} seconds. {advice}"))
    except StockadeError as error:
        return Part(error=error)


async def reach(log: AuditLog) -> Part[None]:
    advice = "Try again shortly; an operator can see why with `stockade status`."
    return await load(log.catch_up(), "The audit log cannot be read now, because auditd", advice)


async def from_log(log: AuditLog, read: Callable[[], Awaitable[T]]) -> Part[T]:
    """A slow search is told apart from an auditd that does not answer at all."""
    if error := (await reach(log)).error:
        return Part(error=error)
    return await load(read(), "auditd", "Narrow the search, such as to a shorter time, or try again.")


async def patiently(log: AuditLog, work: Callable[[], Awaitable[T]]) -> Part[T]:
    """For work that takes long by its nature. It is given up as soon as auditd stops answering."""
    running: asyncio.Future[T] | None = None
    try:
        while not (error := (await reach(log)).error):
            running = running or asyncio.ensure_future(work())
            if (await asyncio.wait([running], timeout=DEADLINE_SECONDS / 4))[0]:
                return Part(running.result())
        return Part(error=error)
    except Exception as failure:
        return Part(error=explain(failure))
    finally:
        if running:
            running.cancel()
