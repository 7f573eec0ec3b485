"""The Connect protocol with its JSON codec, as far as E2B's SDKs use it.

A unary call is a plain JSON POST. A stream is a series of envelopes: a flag byte, a 4-byte length and JSON.
"""

import json
import struct
from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from contextlib import aclosing
from typing import TypeVar

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from pydantic import ValidationError

from stockade_gateway.core.bodies import TOO_MANY_VALUES, has_too_many_values, invalid
from stockade_gateway.e2b.face import ControlRoute, Message, SandboxAbsent, problem_of, seen_from_inside
from stockade_gateway.http.limits import MAX_BODY_BYTES
from stockade_gateway.http.sse import Stream, with_pauses
from stockade_services.errors import InvalidArgument, StockadeError, TooLarge

M = TypeVar("M", bound=Message)
Replies = AsyncGenerator[Mapping[str, object], None]

MEDIA_TYPE = "application/connect+json"
_HEAD = struct.Struct(">BI")
_END_OF_STREAM = 2


def envelope(value: Mapping[str, object], flags: int = 0) -> bytes:
    payload = json.dumps(value, separators=(",", ":")).encode()
    return _HEAD.pack(flags, len(payload)) + payload


async def payloads(body: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
    buffer = bytearray()
    async for piece in body:
        buffer += piece
        while len(buffer) >= _HEAD.size:
            flags, length = _HEAD.unpack_from(buffer)
            if flags:
                raise InvalidArgument("Send Connect messages as JSON, without compression.")
            if length > MAX_BODY_BYTES:
                raise TooLarge(f"A message is at most {MAX_BODY_BYTES >> 20} MiB.")
            if len(buffer) < _HEAD.size + length:
                break
            yield bytes(buffer[_HEAD.size : _HEAD.size + length])
            del buffer[: _HEAD.size + length]
    if buffer:
        raise InvalidArgument("The body ends in the middle of a message.")


def parse(kind: type[M], payload: bytes) -> M:
    if has_too_many_values(payload):
        raise InvalidArgument(TOO_MANY_VALUES)
    try:
        return kind.model_validate(json.loads(payload))
    except ValidationError as error:
        raise invalid(error.errors()) from None
    except (ValueError, RecursionError):
        raise InvalidArgument("A message is not JSON.") from None


async def only_message(kind: type[M], request: Request) -> M:
    found = []
    async with aclosing(payloads(request.stream())) as messages:
        async for payload in messages:
            found.append(payload)
            if len(found) > 1:
                break
    if len(found) != 1:
        raise InvalidArgument("This call takes exactly one message.")
    return parse(kind, found[0])


def timeout_ms(request: Request) -> int:
    given = request.headers.get("connect-timeout-ms", "0")
    if not (given.isascii() and given.isdigit() and len(given) <= 10):
        raise InvalidArgument("Connect-Timeout-Ms is a whole number of at most 10 digits.")
    return int(given)


def respond(replies: Replies, keepalive: Mapping[str, object], seconds: float) -> Stream:
    async def envelopes() -> AsyncGenerator[bytes, None]:
        ending: dict[str, object] = {}
        began = False
        try:
            async with aclosing(with_pauses(replies, seconds)) as paced:
                async for reply in paced:
                    if reply or began:  # The SDKs insist that the first message says "start".
                        began = True
                        yield envelope(reply or keepalive)
        except Exception as error:
            problem = seen_from_inside(problem_of(error))
            if began and isinstance(problem, SandboxAbsent):
                raise problem from None  # A cut connection is how the SDKs expect to hear of a sandbox's end.
            ending["error"] = _error(problem)
        yield envelope(ending, _END_OF_STREAM)

    return Stream(envelopes(), media_type=MEDIA_TYPE, headers={"X-Accel-Buffering": "no"})


def sole_reply(value: Mapping[str, object]) -> Response:
    return Response(envelope(value) + envelope({}, _END_OF_STREAM), media_type=MEDIA_TYPE)


def _error(problem: StockadeError) -> dict[str, str]:
    code = "unavailable" if isinstance(problem, SandboxAbsent) else problem.grpc_status.lower()
    return {"code": code, "message": problem.message}


class ConnectRoute(ControlRoute):
    def refusal(self, problem: StockadeError, request: Request) -> Response:
        problem = seen_from_inside(problem)
        if request.headers.get("content-type", "").startswith("application/connect+"):
            return Response(envelope({"error": _error(problem)}, _END_OF_STREAM), media_type=MEDIA_TYPE)
        return JSONResponse(_error(problem), problem.http_status)
