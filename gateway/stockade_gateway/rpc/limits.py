"""Bounds each gRPC request, slows a caller who goes on being refused, and cuts one whose access ends."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

import grpc
import grpc.aio
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from stockade_gateway.core.bodies import MAX_NESTING, MAX_VALUES, TOO_MANY_VALUES
from stockade_gateway.core.cutoff import Cutoff
from stockade_gateway.core.principal import Principal, Requester
from stockade_gateway.http.floods import Floods
from stockade_gateway.rpc.authentication import source_ip
from stockade_services.errors import InvalidArgument, StockadeError
from stockade_services.serving import Context

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_TEXT = (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES)
_SHAPES = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
_MALFORMED = "The request is not a protobuf message."


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise InvalidArgument(_MALFORMED)


def check_values(data: bytes, kind: Descriptor) -> None:
    """Counts the fields on the wire, and stops at the first one too many."""
    values, waiting = 0, [(kind, 0, len(data), 0)]
    while waiting:
        kind, at, end, depth = waiting.pop()
        if depth > MAX_NESTING:
            raise InvalidArgument(f"The request is nested more than {MAX_NESTING} deep.")
        while at < end:
            tag, at = _varint(data, at)
            if tag & 7 == _DELIMITED:
                length, at = _varint(data, at)
                field = kind.fields_by_number.get(tag >> 3) if tag < 1 << 32 else None
                if field and field.message_type:
                    waiting.append((field.message_type, at, at + length, depth + 1))
                elif field and field.type not in _TEXT:
                    values += length  # Packed numbers, of a byte or more each.
                at += length
            elif tag & 7 == _VARINT:
                _, at = _varint(data, at)
            elif tag & 7 in _FIXED_BYTES:
                at += _FIXED_BYTES[tag & 7]
            else:
                raise InvalidArgument(_MALFORMED)
            if (values := values + 1) > MAX_VALUES:
                raise InvalidArgument(TOO_MANY_VALUES)
        if at > end:
            raise InvalidArgument(_MALFORMED)


class RequestBounds(grpc.aio.ServerInterceptor):
    def __init__(self, cutoff: Cutoff) -> None:
        self._cutoff = cutoff
        self._floods = Floods()

    @asynccontextmanager
    async def _refusing(self, request: object, context: Context) -> AsyncIterator[None]:
        who = Requester(Principal(source_ip=source_ip(context)))
        try:
            if isinstance(request, StockadeError):
                raise request
            async with self._cutoff.guarding(who):
                yield
        except StockadeError as error:
            await self._floods.slow(who.principal, error.http_status)
            raise

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], details: Any
    ) -> Any:
        handler = await continuation(details)
        if handler is None:
            return None
        kind = descriptor_pool.Default().FindMethodByName(details.method[1:].replace("/", ".")).input_type
        shape = next(name for name in _SHAPES if getattr(handler, name))
        method = getattr(handler, shape)

        def parse(data: bytes) -> object:
            try:
                check_values(data, kind)
            except StockadeError as error:
                if handler.request_streaming or details.method.startswith("/grpc."):
                    raise
                return error  # Raised here, before the servicer is called, it would lose its status.
            return handler.request_deserializer(data)

        async def answer(request: Any, context: Context) -> Any:
            async with self._refusing(request, context):
                return await method(request, context)

        async def stream(request: Any, context: Context) -> None:
            # Not a generator: a cut must reach it while a reply waits for a caller who does not read.
            async with self._refusing(request, context), aclosing(method(request, context)) as replies:
                async for reply in replies:
                    await context.write(reply)

        if details.method.startswith("/grpc."):
            return handler._replace(request_deserializer=parse)
        guarded = stream if inspect.isasyncgenfunction(method) else answer
        return handler._replace(request_deserializer=parse, **{shape: guarded})
