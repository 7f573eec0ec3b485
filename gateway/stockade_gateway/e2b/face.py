"""What all of E2B's routes share: its spelling of fields and its shape of errors."""

import math
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, ClassVar

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic import ConfigDict, model_validator
from pydantic.alias_generators import to_camel
from starlette.exceptions import HTTPException

from stockade_gateway.core.bodies import Body
from stockade_gateway.http.errors import explain
from stockade_services.errors import InvalidArgument, StockadeError

_NOT_RUNNING = {
    f"sandbox_{state}"
    for state in ("not_found", "ended", "stopped", "interrupted", "paused", "hibernating", "hibernated")
}


class Message(Body):
    """A request in E2B's spelling. A field that it does not know is refused by name."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)
    unsupported: ClassVar[Mapping[str, str]] = {}
    """Options that E2B has and Stockade does not, each with what to do instead."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        given = {name: value for name, value in data.items() if value is not None}
        for name in cls.unsupported.keys() & given.keys():
            if given.pop(name):
                raise unsupported(name, cls.unsupported[name])
        return given


def unsupported(option: str, instead: str) -> StockadeError:
    return InvalidArgument(f"Stockade does not support {option}. {instead}", code="not_supported")


class SandboxAbsent(StockadeError):
    """E2B's SDKs take this status, with the words "was not found", to mean that a sandbox does not run."""

    http_status = 502

    def __init__(self, why: str) -> None:
        super().__init__(f"The sandbox was not found: {why}.", code="sandbox_not_found")


def problem_of(error: Exception) -> StockadeError:
    if isinstance(error, HTTPException):
        return InvalidArgument(str(error.detail))
    return explain(error)


def seen_from_inside(problem: StockadeError) -> StockadeError:
    """On the routes into a sandbox, 404 means a missing file or process."""
    if problem.code in _NOT_RUNNING and not isinstance(problem, SandboxAbsent):
        return SandboxAbsent("it has ended or is paused")
    return problem


class ControlRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                return await handle(request)
            except Exception as error:
                return self.refusal(problem_of(error), request)

        return answer

    def refusal(self, problem: StockadeError, request: Request) -> Response:
        headers = {}
        if problem.retry_after is not None:
            headers["Retry-After"] = str(math.ceil(problem.retry_after))
        if problem.http_status >= 500 and request.method == "POST":
            headers["Should-Retry"] = (
                "false"  # It may have half succeeded, and the SDKs send no idempotency key.
            )
        return JSONResponse(
            {"code": problem.http_status, "message": problem.message}, problem.http_status, headers
        )


class InsideRoute(ControlRoute):
    def refusal(self, problem: StockadeError, request: Request) -> Response:
        return super().refusal(seen_from_inside(problem), request)


def new_router(route_class: type[ControlRoute] = ControlRoute, prefix: str = "") -> APIRouter:
    """E2B's API is E2B's to describe, so it stays out of /openapi.json."""
    return APIRouter(prefix=prefix, route_class=route_class, include_in_schema=False)
