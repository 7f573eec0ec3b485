"""The three forms of URL that lead to a guest's port, told apart before the API's routes see them."""

import re
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from stockade_gateway.core import principal as principals
from stockade_gateway.core.principal import requester
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.dependencies import offered_key, source_ip
from stockade_gateway.ingress.forwarding import Forwarding
from stockade_gateway.ingress.ports import Settings
from stockade_gateway.ingress.proxy_request import ProxyRequest
from stockade_gateway.ingress.signed_urls import PATH_PREFIX, TOKEN_NAME, SignedUrls
from stockade_services.errors import PermissionDenied, Unauthenticated

_KEYED_PATH = re.compile(rb"(/v1/sandboxes/([A-Za-z0-9_-]{1,128})/proxy/([0-9]{1,5}))(/.*)?", re.DOTALL)
_SIGNED_PATH = re.compile(rb"(%s([A-Za-z0-9._-]{1,300}))(/.*)?" % PATH_PREFIX.encode(), re.DOTALL)
_FRAMES = ("iframe", "frame")
_LABEL = re.compile(r"([0-9]{1,5})-([a-z0-9]+)")


@dataclass
class PortProxy:
    _forwarding: Forwarding
    _urls: SignedUrls
    _authenticator: Authenticator
    _settings: Settings

    def wrap(self, app: ASGIApp) -> ASGIApp:
        return partial(self._route, app)

    async def _route(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        connection, path = HTTPConnection(scope), scope["raw_path"]
        host = connection.headers.get("host", "").lower().partition(":")[0].removesuffix(".")
        label, _, domain = host.partition(".")
        query = b"?" + scope["query_string"] if scope["query_string"] else b""
        if domain in (self._settings.domain or "localhost", "localhost") and (
            named := _LABEL.fullmatch(label)
        ):
            # The API is never served on such a name: its pages would share the guest's origin.
            _name_route(scope, "{port}-{sandbox_id}.{domain}")
            proxied = await self._by_host(connection, named[2], int(named[1]))
        elif found := _KEYED_PATH.fullmatch(path):
            _name_route(scope, "/v1/sandboxes/{sandbox_id}/proxy/{port}/{path}")
            principal = await self._key_holder(connection)
            proxied = ProxyRequest(
                principal, found[2].decode(), int(found[3]), (found[4] or b"/") + query, found[1]
            )
        elif found := _SIGNED_PATH.fullmatch(path):
            _name_route(scope, PATH_PREFIX + "{token}/{path}")
            proxied = await self._signed(connection, found[2].decode(), (found[3] or b"/") + query)
            proxied = replace(proxied, prefix=found[1])
            if not found[3] and scope["type"] == "http":  # Relative links need the slash.
                await RedirectResponse((path + b"/" + query).decode("latin-1"))(scope, receive, send)
                return
        else:
            await app(scope, receive, send)
            return
        await self._forwarding.forward(proxied, scope, receive, send)

    async def _by_host(self, connection: HTTPConnection, sandbox_id: str, port: int) -> ProxyRequest:
        scope = connection.scope
        pairs = [
            pair
            for pair in scope["query_string"].split(b"&")
            if pair.partition(b"=")[0] != TOKEN_NAME.encode()
        ]
        target = scope["raw_path"] + (b"?" + b"&".join(pairs) if any(pairs) else b"")
        in_url = connection.query_params.get(TOKEN_NAME)
        token = in_url or connection.cookies.get(TOKEN_NAME)
        if not token:
            if not offered_key(connection):
                raise Unauthenticated(
                    "This port needs a signed URL or an API key; `stockade url` makes such a URL.",
                    code="missing_key",
                )
            return ProxyRequest(await self._key_holder(connection), sandbox_id, port, target)
        proxied = await self._signed(connection, token, target)
        if (proxied.sandbox_id, proxied.port) != (sandbox_id, port):
            raise Unauthenticated("This URL was signed for another sandbox or port.", code="invalid_url")
        if in_url:
            return replace(proxied, cookie=_cookie(connection, token))
        _refuse_other_pages(connection)
        return proxied

    async def _signed(self, connection: HTTPConnection, token: str, target: bytes) -> ProxyRequest:
        principal, sandbox_id, port = await self._urls.verify(token, source_ip(connection))
        if current := requester.get():
            current.principal = principal
        return ProxyRequest(principal, sandbox_id, port, target, via="signed_url")

    async def _key_holder(self, connection: HTTPConnection) -> principals.Principal:
        key = connection.headers.get("x-api-key") or offered_key(connection)
        principal = await self._authenticator.authenticate(key, source_ip(connection), break_glass=True)
        return await self._authenticator.authorize(principal, principals.Scope.SANDBOXES)


def _cookie(connection: HTTPConnection, token: str) -> bytes:
    # A browser names the destination only to HTTPS and to localhost, where it also takes a Secure cookie.
    if connection.headers.get("sec-fetch-dest") in _FRAMES:
        reach = "SameSite=None; Secure; Partitioned"  # It is sent only within the site that has the frame.
    else:
        reach = "SameSite=Lax; Secure" if connection.scope["scheme"] in ("https", "wss") else "SameSite=Lax"
    return f"{TOKEN_NAME}={token}; Path=/; HttpOnly; {reach}".encode()


def _refuse_other_pages(connection: HTTPConnection) -> None:
    """A browser lends the cookie to other sandboxes, which are one site to it, and to a frame's parent."""
    headers = connection.headers
    foreign = "origin" in headers and headers["origin"].partition("://")[2] != headers["host"]
    site, destination = headers.get("sec-fetch-site"), headers.get("sec-fetch-dest")
    # A frame's first page may redirect, and that request is still its parent's.
    navigations = ("document", *_FRAMES) if site == "cross-site" else ("document",)
    embedded = site in ("same-site", "cross-site") and destination not in navigations
    if foreign or embedded:
        raise PermissionDenied("Another origin's page cannot use this port's cookie.", code="cross_origin")


def _name_route(scope: Scope, pattern: str) -> None:
    """Records of requests give a route's pattern, and never its URL."""
    scope["route"] = SimpleNamespace(path=pattern)
