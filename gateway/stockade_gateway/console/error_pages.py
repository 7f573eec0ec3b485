"""Turns the API's errors into pages, for the console's addresses and for a browser that has lost its way."""

import json
from contextlib import suppress

from fastapi import Request
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stockade_gateway.console.rendering import ROOT, page
from stockade_gateway.console.viewers import Viewers
from stockade_gateway.http.errors import explain
from stockade_services.errors import StockadeError

_SENTENCES = {404: "There is no page at this address.", 405: "This address cannot be opened as a page."}


class ErrorPages:
    def __init__(self, viewers: Viewers, app: ASGIApp) -> None:
        self._viewers, self._app = viewers, app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        inside = path == ROOT or path.startswith(f"{ROOT}/")
        if scope["type"] != "http" or not (inside or _is_browsing(scope)):
            await self._app(scope, receive, send)
            return
        refused, begun = 0, False

        async def replacing(message: Message) -> None:
            nonlocal refused, begun
            if message["type"] == "http.response.start":
                begun, is_json = True, Headers(scope=message).get("content-type") == "application/json"
                if is_json and message["status"] >= 400 and (inside or "route" not in scope):
                    refused = message["status"]
            if not refused:
                await send(message)
            elif message["type"] == "http.response.body":
                sentence = _SENTENCES.get(refused) or json.loads(message["body"])["error"]
                await self._explain(scope, receive, send, refused, sentence)

        try:
            await self._app(scope, receive, replacing)
        except Exception as error:
            if begun or not inside:
                raise
            problem = explain(error)
            await self._explain(scope, receive, send, problem.http_status, problem.message)

    async def _explain(self, scope: Scope, receive: Receive, send: Send, status: int, message: str) -> None:
        request = Request(scope)
        if status < 500:
            with suppress(StockadeError):
                await self._viewers.anyone(request)  # For the menu.
        await page(request, "error", status, message=message)(scope, receive, send)


def _is_browsing(scope: Scope) -> bool:
    return not scope["path"].startswith("/v1/") and "text/html" in Headers(scope=scope).get("accept", "")
