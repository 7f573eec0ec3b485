"""The console's first page and its stylesheet."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from stockade_gateway.console.rendering import ROOT, PageRoute, go_to, signed_in, templates
from stockade_gateway.console.sessions import ConsoleSessions
from stockade_gateway.core.principal import Principal, Scope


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

    return router
