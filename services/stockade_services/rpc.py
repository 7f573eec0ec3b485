"""Calling another service: every call has a deadline and the request id, and fails with our own errors."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar, cast

import grpc
import grpc.aio

from stockade_services import errors, fleet, telemetry
from stockade_services.fleet.identity import server_name
from stockade_services.fleet.membership import Member
from stockade_services.logs import request_id

T = TypeVar("T")

UNARY_DEADLINE = 30.0
STREAM_DEADLINE = 7 * 24 * 3600.0
MAX_MESSAGE_BYTES = 16 << 20
RECONNECT_WAIT = 0.6
KEEPALIVE_MS = 10_000

REQUEST_ID_KEY = "x-request-id"
KIND_KEY = "stockade-error-kind"
CODE_KEY = "stockade-error-code"
RETRY_KEY = "retry-after"

MESSAGE_OPTIONS = (
    # A fixed window, since measuring the link costs a ping and a timer after each message.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 << 20),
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
# Without pings, a stream to a machine that has been cut off would wait for its deadline.
_KEEPALIVE_OPTIONS = (
    ("grpc.keepalive_time_ms", KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", 2 * KEEPALIVE_MS),
    ("grpc.http2.ping_timeout_ms", 2 * KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.min_reconnect_backoff_ms", 5000),  # Despite its name, how long one attempt to connect may take.
)
_TLS_FAULT = re.compile(r"handshake|certificate|verif|\bssl|\btls", re.IGNORECASE)
_BY_STATUS = {kind.grpc_status: kind for kind in reversed(errors.KINDS.values())}


def connect(address: str, peer: str) -> grpc.aio.Channel:
    """A channel for generated stubs, and an async context manager. `peer` names the service in errors.

    Any address but a socket's means mutual TLS, and `NAME@HOST:PORT` accepts only the peer of that name.

    Pass `timeout=` on a call that needs more than `UNARY_DEADLINE`. A call starts when it is first
    awaited or iterated. A stream offers `async for`, `read`, `write`, `done_writing` and `cancel`.
    """
    return cast(grpc.aio.Channel, _Channel(address, peer))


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
    def __init__(self, address: str, peer: str) -> None:
        self._address = address
        self._peer = peer
        self._member = None if address.startswith("unix:") else _member_for(address, peer)
        self._replaced: list[grpc.aio.Channel] = []
        self._open()

    def unary_unary(self, path: str, **options: Any) -> Callable[..., Any]:
        method = self._method("unary_unary", path, options, UNARY_DEADLINE)
        return lambda *a, **k: method(*a, **k).result()

    def unary_stream(self, path: str, **options: Any) -> Callable[..., "_Call"]:
        return self._method("unary_stream", path, options, STREAM_DEADLINE)

    def stream_unary(self, path: str, **options: Any) -> Callable[..., "_Call"]:
        return self._method("stream_unary", path, options, STREAM_DEADLINE)

    def stream_stream(self, path: str, **options: Any) -> Callable[..., "_Call"]:
        return self._method("stream_stream", path, options, STREAM_DEADLINE)

    def _open(self) -> None:
        self._invokers: dict[str, Callable[..., Any]] = {}
        self._material = self._member and self._member.material
        if self._member is None:
            self._channel = grpc.aio.insecure_channel(self._address, _CHANNEL_OPTIONS)
        else:
            name, _, target = self._address.rpartition("@")
            expected = ("grpc.ssl_target_name_override", server_name(self._peer, name))
            options = (*_CHANNEL_OPTIONS, *_KEEPALIVE_OPTIONS, expected)
            self._channel = grpc.aio.secure_channel(target, self._member.channel_credentials(), options)

    def _method(
        self, shape: str, path: str, codecs: dict[str, Any], deadline: float
    ) -> Callable[..., "_Call"]:
        def invoke(*request: Any, **options: Any) -> Any:
            if path not in self._invokers:
                self._invokers[path] = getattr(self._channel, shape)(path, **codecs)
            return self._invokers[path](*request, **options)

        def call(
            *request: Any,
            timeout: float | None = None,
            metadata: Sequence[tuple[str, str]] = (),
            **options: Any,
        ) -> _Call:
            metadata = (*metadata, *telemetry.outgoing())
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
        if self._member and self._member.material != self._material:
            self._replaced.append(self._channel)  # Its streams go on; new calls show the new certificate.
            self._open()
        if self._channel.get_state() is grpc.ChannelConnectivity.TRANSIENT_FAILURE:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._channel.channel_ready(), RECONNECT_WAIT)

    def translate(self, failure: grpc.aio.AioRpcError) -> errors.StockadeError:
        error = translate(failure, self._peer)
        if (
            self._member
            and error.code == f"{self._peer}_unavailable"
            and _TLS_FAULT.search(failure.details() or "")
        ):
            message = f"TLS with {self._peer} at {self._address} failed. See `stockade certs show`."
            return errors.Unavailable(message, code=error.code, retry_after=error.retry_after)
        return error

    async def close(self, grace: float | None = None) -> None:
        for channel in (*self._replaced, self._channel):
            await channel.close(grace)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _member_for(address: str, peer: str) -> Member:
    if member := fleet.current():
        return member
    raise errors.Unavailable(
        f"{peer} at {address} takes only mutual TLS, and this daemon has no identity. "
        "Give it one with `stockade certs issue`.",
        code="no_identity",
    )


class _KeepsStatus:
    """When a server ends a call during a write, grpc.aio replaces the server's status with its own."""

    def __init__(self, call: Any) -> None:
        self._call = call

    def set_internal_error(self, _: str) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)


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
                if hasattr(self._call, "done_writing"):
                    self._call._cython_call = _KeepsStatus(self._call._cython_call)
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
