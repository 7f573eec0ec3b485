"""Responses that stream: server-sent events, and JSON that is slow to come."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from stockade_gateway.http.errors import error_fields, explain

T = TypeVar("T")

KEEPALIVE_SECONDS = 10.0
EVENT_STREAM: dict[int | str, dict[str, Any]] = {
    200: {"description": "Server-sent events.", "content": {"text/event-stream": {}}}
}
"""For a route's `responses`, together with `response_class=Stream`."""


class Stream(StreamingResponse):
    """Stops its generator as soon as the client goes, and lets that generator's clean-up run."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sending = asyncio.create_task(self._send(send))
        listening = asyncio.create_task(self.listen_for_disconnect(receive))
        try:
            await asyncio.wait([sending, listening], return_when=asyncio.FIRST_COMPLETED)
        finally:
            sending.cancel()
            listening.cancel()
            await asyncio.gather(sending, listening, return_exceptions=True)
        if not sending.cancelled():
            sending.result()

    async def _send(self, send: Send) -> None:
        try:
            await self.stream_response(send)
        finally:
            if isinstance(self.body_iterator, AsyncGenerator):
                await self.body_iterator.aclose()


async def with_pauses(source: AsyncIterable[T], seconds: float) -> AsyncGenerator[T | None, None]:
    """The source's items, and `None` whenever it has been silent for `seconds`."""
    iterator = aiter(source)
    pending = asyncio.ensure_future(anext(iterator))
    try:
        while True:
            await asyncio.wait([pending], timeout=seconds)
            if not pending.done():
                yield None
            elif isinstance(pending.exception(), StopAsyncIteration):
                return
            else:
                yield pending.result()
                pending = asyncio.ensure_future(anext(iterator))
    finally:
        pending.cancel()
        await asyncio.gather(pending, return_exceptions=True)
        if isinstance(iterator, AsyncGenerator):
            await iterator.aclose()


def late_error(error: Exception) -> dict[str, object]:
    """An error that comes after the status line has gone."""
    problem = explain(error)
    return {**error_fields(problem), "status": problem.http_status}


def event_stream(
    events: AsyncIterable[tuple[str, Mapping[str, object]]], keepalive: float = KEEPALIVE_SECONDS
) -> Stream:
    """Sends `(name, data)` pairs. A failure becomes a last event named `error`."""

    async def frames() -> AsyncGenerator[str, None]:
        try:
            async with aclosing(with_pauses(events, keepalive)) as paced:
                async for event in paced:
                    yield _frame(*event) if event else ": keepalive\n\n"
        except Exception as error:
            yield _frame("error", late_error(error))

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return Stream(frames(), media_type="text/event-stream", headers=headers)


def _frame(name: str, data: Mapping[str, object]) -> str:
    # Kept to ASCII: some clients split lines at U+2028.
    return f"event: {name}\ndata: {json.dumps(data, separators=(',', ':'))}\n\n"
