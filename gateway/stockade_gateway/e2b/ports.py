"""The host names that `get_host` gives.

`PORT-ID.SECRET.DOMAIN` works for whoever has it. `PORT-ID.DOMAIN` needs the traffic token in a header.
The id alone opens nothing.
"""

import re
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from stockade_gateway.e2b.sessions import HEADERS, GuestSessions
from stockade_gateway.e2b.tokens import Purpose, Tokens
from stockade_gateway.identity.dependencies import source_ip
from stockade_gateway.ingress.forwarding import Forwarding
from stockade_gateway.ingress.ports import Settings
from stockade_gateway.ingress.proxy_request import ProxyRequest
from stockade_services.errors import PermissionDenied


def domain_of(settings: Settings, connection: HTTPConnection) -> str:
    """With the port by which the caller reached the gateway."""
    port = re.search(r":\d{1,5}\Z", connection.headers.get("host", ""))
    return (settings.domain or "localhost") + (port[0] if port else "")


@dataclass
class PortNames:
    _tokens: Tokens
    _sessions: GuestSessions
    _forwarding: Forwarding
    _settings: Settings

    def __post_init__(self) -> None:
        domain = re.escape(self._settings.domain or "localhost")
        self._name = re.compile(
            rf"(\d{{1,5}})-([a-z0-9]+)\.(?:([0-9a-f]{{40}})\.)?{domain}\.?(?::\d+)?", re.ASCII
        )

    def wrap(self, app: ASGIApp) -> ASGIApp:
        return partial(self._route, app)

    async def _route(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        named = self._name.fullmatch(connection.headers.get("host", "").lower())
        token = named and (named[3] or connection.headers.get(HEADERS[Purpose.TRAFFIC]))
        if not named or not token:
            await app(scope, receive, send)
            return
        scope["route"] = SimpleNamespace(path="{port}-{sandbox_id}.{domain}")
        port, sandbox_id = int(named[1]), named[2]
        purpose = Purpose.HOST_NAME if named[3] else Purpose.TRAFFIC
        principal = await self._tokens.holder(sandbox_id, purpose, token, source_ip(connection))
        if principal is None:
            raise PermissionDenied(
                "The sandbox has ended, or this token is not for it.", code="invalid_token"
            )
        await self._sessions.enter(principal, sandbox_id)
        target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
        proxied = ProxyRequest(principal, sandbox_id, port, target, via="e2b_token")
        await self._forwarding.forward(proxied, scope, receive, send)
