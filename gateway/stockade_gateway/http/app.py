"""Assembles the HTTP face from its routers and middleware."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp

from stockade_gateway.core.cutoff import Cutoff
from stockade_gateway.http import errors
from stockade_gateway.http.limits import Limits
from stockade_gateway.http.requests import RequestLog, Requests
from stockade_gateway.http.tracing import Timed
from stockade_services.announcement import release
from stockade_services.errors import StockadeError

_ERROR = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}}
_TEXT = {"type": "string"}
_EVENT = {"type": "object", "properties": {"event": _TEXT, "data": _TEXT}}


def build_app(
    routers: Iterable[APIRouter],
    middleware: Iterable[Callable[[ASGIApp], ASGIApp]],
    request_log: RequestLog,
    cutoff: Cutoff,
) -> FastAPI:
    """`middleware` sees each request before routing, and what it raises is answered like a route's error."""
    app = FastAPI(
        title="Stockade",
        summary="Run code in microVMs, with a record that an auditor can check.",
        version=release(),
        docs_url=None,  # These two pages would load scripts from elsewhere.
        redoc_url=None,
        redirect_slashes=False,
        middleware=[
            Middleware(Requests, request_log, cutoff),
            Middleware(Timed),
            *(Middleware(wrap) for wrap in middleware),
            Middleware(Limits),
        ],
        exception_handlers={
            StockadeError: errors.handle,
            RequestValidationError: errors.handle,
            HTTPException: errors.handle,
            405: _wrong_method,
        },
    )
    # Taken as they are: `include_router` would analyse each route a second time, which takes a second.
    for route in (route for router in routers for route in router.routes):
        if isinstance(route, APIRoute):
            route.operation_id = route.name
        app.router.routes.append(route)
    generate = app.openapi
    app.openapi = cache(lambda: _with_our_errors(generate()))  # type: ignore[method-assign]
    return app


async def _wrong_method(connection: HTTPConnection, error: Exception) -> Response:
    """Starlette names only the methods of the first route with this path."""
    allowed = {
        method
        for route in iter_route_contexts(connection.app.routes)
        if route.methods and route.path_regex.match(connection.scope["path"])
        for method in route.methods
    }
    response = errors.error_response(error)
    response.headers["Allow"] = ", ".join(sorted(allowed))
    return response


def _with_our_errors(document: dict[str, Any]) -> dict[str, Any]:
    """FastAPI documents a 422 of its own shape, which this API never sends, and no type for a stream."""
    schemas = document.setdefault("components", {}).setdefault("schemas", {})
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    schemas["Error"] = errors.Error.model_json_schema()
    for operations in document["paths"].values():
        for operation in operations.values():
            responses = operation["responses"]
            responses.pop("422", None)
            for response in responses.values():
                for kind, content in response.get("content", {}).items():
                    content.setdefault("schema", _EVENT if kind == "text/event-stream" else _TEXT)
            responses.setdefault("4XX", {"description": "The request was refused.", **_ERROR})
            responses.setdefault(
                "5XX", {"description": "It failed. Retry when `Retry-After` is set.", **_ERROR}
            )
    return document
