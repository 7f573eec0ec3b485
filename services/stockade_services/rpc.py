"""Calling another service: every call has a deadline and the request id, and fails with our own errors."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar, cast

import grpc
import grpc.aio

from stockade_services import errors
from stockade_services.logs import request_id

T = TypeVar("T")

UNARY_DEADLINE = 30.0
STREAM_DEADLINE = 7 * 24 * 3600.0
MAX_MESSAGE_BYTES = 16 << 20
RECONNECT_WAIT = 0.6

REQUEST_ID_KEY = "x-request-id"
KIND_KEY = "stockade-error-kind"
CODE_KEY = "stockade-error-code"
RETRY_KEY = "retry-after"

MESSAGE_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
)
_CHANNEL_OPTIONS = (
    *MESSAGE_OPTIONS,
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 250),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
)
_BY_STATUS = {kind.grpc_status: kind for kind in reversed(errors.KINDS.values())}


def connect(address: str, peer: str) -> grpc.aio.Channel:
    """A channel for generated stubs, and an async context manager. `peer` names the service in errors.

    Pass `timeout=` on a call that needs more than `UNARY_DEADLINE`. A call starts when it is first
    awaited or iterated. A stream offers `async for`, `read`, `write`, `done_writing` and `cancel`.
    """
    return cast(grpc.aio.Channel, _Channel(grpc.aio.insecure_channel(address, _CHANNEL_OPTIONS), peer))


def translate(failure: grpc.aio.AioRpcError, peer: str) -> errors.StockadeError:
    """The error that the peer raised, or else what became of the call."""
    trailers = {key: str(value) for key, value in tuple(failure.trailing_metadata() or ())}
    if kind := errors.KINDS.get(trailers.get(KIND_KEY, "")):
        retry_after = float(trailers[RETRY_KEY]) if RETRY_KEY in trailers else None
        return kind(failure.details() or "", code=trailers.get(CODE_KEY), retry_after=retry_after)
    if failure.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        message = f"{peer} cannot be reached. Try again shortly; `stockade status` shows whether it runs."
        return errors.Unavailable(message, code=f"{peer}_unavailable", retry_after=1)
    if failure.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
        return errors.TimedOut(f"{peer} did not answer before the timeout.")
    return _BY_STATUS.get(failure.code().name, errors.StockadeError)(f"{peer} failed: {failure.details()}")


class _Channel:
    def __init__(self, channel: grpc.aio.Channel, peer: str) -> None:
        self._channel = channel
        self._peer = peer

    def unary_unary(self, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        method = self._method(self._channel.unary_unary(*args, **kwargs), UNARY_DEADLINE)
        return lambda *a, **k: method(*a, **k).result()

    def unary_stream(self, *args: Any, **kwargs: Any) -> Callable[..., "_Call"]:
        return self._method(self._channel.unary_stream(*args, **kwargs), STREAM_DEADLINE)

    def stream_unary(self, *args: Any, **kwargs: Any) -> Callable[..., "_Call"]:
        return self._method(self._channel.stream_unary(*args, **kwargs), STREAM_DEADLINE)

    def stream_stream(self, *args: Any, **kwargs: Any) -> Callable[..., "_Call"]:
        return self._method(self._channel.stream_stream(*args, **kwargs), STREAM_DEADLINE)

    def _method(self, invoke: Callable[..., Any], deadline: float) -> Callable[..., "_Call"]:
        def call(
            *request: Any,
            timeout: float | None = None,
            metadata: Sequence[tuple[str, str]] = (),
            **options: Any,
        ) -> _Call:
            if current := request_id.get():
                metadata = (*metadata, (REQUEST_ID_KEY, current))
            return _Call(
                self,
                lambda *sent: invoke(*sent, timeout=timeout or deadline, metadata=metadata, **options),
                request,
            )

        return call

    async def settle(self) -> None:
        """A peer that has just restarted looks down until the next attempt to connect, so wait for that."""
        if self._channel.get_state() is grpc.ChannelConnectivity.TRANSIENT_FAILURE:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._channel.channel_ready(), RECONNECT_WAIT)

    def translate(self, failure: grpc.aio.AioRpcError) -> errors.StockadeError:
        return translate(failure, self._peer)

    async def close(self, grace: float | None = None) -> None:
        await self._channel.close(grace)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class _Call:
    def __init__(self, channel: _Channel, start: Callable[..., Any], request: tuple[Any, ...]) -> None:
        self._channel = channel
        self._start = start
        self._request = tuple(self._watched(r) if hasattr(r, "__aiter__") else r for r in request)
        self._call: Any = None
        self._cancelled = False
        self._source_error: Exception | None = None

    async def _watched(self, source: AsyncIterator[T]) -> AsyncIterator[T]:
        """grpc turns a failure of the request stream into a bare cancellation; keep the cause."""
        try:
            async for message in source:
                yield message
        except Exception as error:
            self._source_error = error
            self._call.cancel()

    async def _do(self, step: Callable[[Any], Awaitable[T]]) -> T:
        if self._call is None:
            await self._channel.settle()
            if self._call is None:
                self._call = self._start(*self._request)
            if self._cancelled:
                self._call.cancel()
        try:
            return await step(self._call)
        except grpc.aio.AioRpcError as failure:
            raise self._source_error or self._channel.translate(failure) from None
        except asyncio.CancelledError:
            self._call.cancel()
            task = asyncio.current_task()
            if self._source_error and not (task and task.cancelling()):
                raise self._source_error from None
            raise

    async def result(self) -> Any:
        return await self._do(lambda call: call)

    def __await__(self) -> Any:
        return self.result().__await__()

    async def __aiter__(self) -> AsyncIterator[Any]:
        try:
            while (message := await self.read()) is not grpc.aio.EOF:
                yield message
        finally:
            self.cancel()

    async def read(self) -> Any:
        return await self._do(lambda call: call.read())

    async def write(self, message: Any) -> None:
        await self._do(lambda call: call.write(message))

    async def done_writing(self) -> None:
        await self._do(lambda call: call.done_writing())

    def cancel(self) -> bool:
        self._cancelled = True
        return self._call is None or bool(self._call.cancel())
