"""What every page shares: who is looking, the headers that confine it, and errors shown as pages."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import jinja2
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from pydantic import BeforeValidator, Field

from stockade_gateway.console.destinations import to_sign_in
from stockade_gateway.console.formats import FILTERS
from stockade_gateway.console.sessions import ConsoleSessions
from stockade_gateway.core.principal import Principal
from stockade_gateway.http.errors import explain
from stockade_gateway.identity.dependencies import source_ip
from stockade_services import pages
from stockade_services.errors import PermissionDenied, StockadeError, Unauthenticated

ROOT = "/console"
COOKIE = "stockade_console"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; "
    "frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Text = Annotated[str, Field(max_length=256), BeforeValidator(str.strip)]


@cache
def templates() -> jinja2.Environment:
    made = pages.environment(Path(__file__).with_name("templates"))
    made.filters |= FILTERS
    return made


def page(request: Request, name: str, status: int = 200, /, **values: object) -> Response:
    viewer = getattr(request.state, "viewer", None)
    text = (
        templates()
        .get_template(f"{name}.html")
        .render(values, page=name, viewer=viewer, status=status, path=request.url.path)
    )
    return HTMLResponse(text.encode(errors="replace"), status, HEADERS)


def go_to(path: str) -> Response:
    return RedirectResponse(ROOT + path, 303)


def signed_in(sessions: ConsoleSessions) -> Callable[[Request], Awaitable[Principal]]:
    async def viewer(request: Request) -> Principal:
        # Making a pack draws a sample on the record, which another site must not be able to set off.
        if request.url.path == f"{ROOT}/pack" and request.headers.get("sec-fetch-site") == "cross-site":
            raise PermissionDenied("Another site cannot ask for a pack. Make it from the Controls page.")
        request.state.viewer = found = await sessions.principal(
            request.cookies.get(COOKIE, ""), source_ip(request)
        )
        return found

    return viewer


class PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except Unauthenticated:
                return to_sign_in(request)
            except (StockadeError, RequestValidationError) as error:
                problem = explain(error)
                return page(request, "error", problem.http_status, message=problem.message)

        return handle_or_explain
