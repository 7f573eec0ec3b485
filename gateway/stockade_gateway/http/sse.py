"""Responses that stream: server-sent events, and JSON that is slow to come."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

from fastapi.sse import format_sse_event
from pydantic import BaseModel
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from stockade_gateway.http.errors import error_fields, explain

T = TypeVar("T")
Frames = AsyncGenerator[tuple[str, Mapping[str, object]], None]

KEEPALIVE_SECONDS = 10.0
EVENT_STREAM: dict[int | str, dict[str, Any]] = {
    200: {"description": "Server-sent events.", "content": {"text/event-stream": {}}}
}
"""For a route's `responses`, together with `response_class=Stream`."""
_UNBUFFERED = {"X-Accel-Buffering": "no"}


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


def server_sent(frames: AsyncIterable[bytes], keepalive: float = KEEPALIVE_SECONDS) -> Stream:
    """Sends what `format_sse_event` made, and a comment whenever that has been silent for a while."""

    async def paced() -> AsyncGenerator[bytes, None]:
        async with aclosing(with_pauses(frames, keepalive)) as source:
            async for frame in source:
                yield frame or format_sse_event(comment="keepalive")

    return Stream(
        paced(), media_type="text/event-stream", headers={"Cache-Control": "no-store", **_UNBUFFERED}
    )


def event_stream(events: Frames, keepalive: float = KEEPALIVE_SECONDS) -> Stream:
    """Sends `(name, data)` pairs. A failure becomes a last event named `error`."""

    def frame(name: str, data: Mapping[str, object]) -> bytes:
        # Kept to ASCII: some clients split lines at U+2028.
        return format_sse_event(event=name, data_str=json.dumps(data, separators=(",", ":")))

    async def frames() -> AsyncGenerator[bytes, None]:
        try:
            async with aclosing(events):
                async for event in events:
                    yield frame(*event)
        except Exception as error:
            yield frame("error", late_error(error))

    return server_sent(frames(), keepalive)


async def slow_json(
    work: Coroutine[Any, Any, BaseModel], keepalive: float, failure: Callable[[dict[str, object]], object]
) -> Response:
    """Answers with what `work` returns. Once spaces have gone ahead, an error is sent as `failure`."""
    finishing = asyncio.create_task(work)
    await asyncio.wait([finishing], timeout=keepalive)
    if finishing.done():
        return Response(finishing.result().model_dump_json(), media_type="application/json")

    async def slowly() -> AsyncGenerator[str, None]:
        try:
            while not finishing.done():
                yield " "  # JSON may begin with spaces, and they keep clients and proxies from giving up.
                await asyncio.wait([finishing], timeout=keepalive)
            yield finishing.result().model_dump_json()
        except Exception as error:
            yield json.dumps(failure(late_error(error)))
        finally:
            finishing.cancel()

    return Stream(slowly(), media_type="application/json", headers=_UNBUFFERED)
