"""Signing in to the console and out of it, and its stylesheet."""

from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, Form, Request, Response

from stockade_gateway.console.rendering import COOKIE, ROOT, PageRoute, go_to, page, signed_in, templates
from stockade_gateway.console.sessions import LIFETIME, ConsoleSessions
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.identity.dependencies import source_ip
from stockade_services.errors import PermissionDenied, Unauthenticated


def _require_own_form(request: Request) -> None:
    origin = request.headers.get("origin")
    site = request.headers.get("sec-fetch-site")
    foreign = (
        site != "same-origin" if site else origin and urlsplit(origin).netloc != request.headers.get("host")
    )
    if foreign:
        raise PermissionDenied("This form was sent from another site.", code="cross_site_request")


def routes(sessions: ConsoleSessions) -> APIRouter:
    router = APIRouter(route_class=PageRoute, include_in_schema=False)

    @router.get("/")
    @router.get(f"{ROOT}/")
    async def redirect_to_console() -> Response:
        return go_to("")

    @router.get(ROOT)
    async def first_page(viewer: Annotated[Principal, Depends(signed_in(sessions))]) -> Response:
        return go_to("/sandboxes" if Scope.SANDBOXES in viewer.scopes else "/controls")

    @router.get(f"{ROOT}/style.css")
    async def stylesheet() -> Response:
        text = templates().get_template("console.css").render()
        return Response(text, media_type="text/css", headers={"Cache-Control": "max-age=300"})

    @router.get(f"{ROOT}/sign-in")
    async def sign_in_form(request: Request) -> Response:
        return page(request, "sign_in")

    @router.post(f"{ROOT}/sign-in")
    async def sign_in(request: Request, key: Annotated[str, Form()] = "") -> Response:
        _require_own_form(request)
        try:
            token = await sessions.open(key.strip(), source_ip(request))
        except (Unauthenticated, PermissionDenied) as error:
            return page(request, "sign_in", error.http_status, message=error.message)
        response = go_to("")
        response.set_cookie(
            COOKIE,
            token,
            max_age=int(LIFETIME.total_seconds()),
            path=ROOT,
            httponly=True,
            samesite="strict",
            secure=request.url.scheme == "https",
        )
        return response

    @router.post(f"{ROOT}/sign-out")
    async def sign_out(
        request: Request,
    ) -> Response:
        _require_own_form(request)
        await sessions.close(request.cookies.get(COOKIE, ""), source_ip(request))
        response = go_to("/sign-in")
        response.delete_cookie(COOKIE, path=ROOT)
        return response

    return router
