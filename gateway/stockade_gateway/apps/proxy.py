"""An app's stable URL, which leads to whichever sandbox is live."""

import asyncio
import re
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from stockade_gateway.apps.catalog import AppCatalog
from stockade_gateway.apps.guest import lacks_server
from stockade_gateway.apps.tables import AppRow
from stockade_gateway.core import principal as principals
from stockade_gateway.core.principal import requester
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.dependencies import offered_key, source_ip
from stockade_gateway.identity.model import OrgInfo
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.ingress import ports
from stockade_gateway.ingress.forwarding import Forwarding
from stockade_gateway.ingress.proxy_request import ProxyRequest
from stockade_gateway.sandboxes.access import outlasts_hibernation
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_services.errors import NotFound, PermissionDenied, StockadeError, Unavailable

_START_SECONDS = 60
_ID = "app[a-z2-7]{20}"
_LABEL = re.compile(_ID)
_PATH = re.compile(rb"(/apps/(%s))(/.*)?" % _ID.encode(), re.DOTALL)


@dataclass
class Traffic:
    _orgs: Orgs
    _authenticator: Authenticator
    _forwarding: Forwarding
    _catalog: AppCatalog
    _sandboxes: Catalog
    in_flight: Counter[str] = field(default_factory=Counter)

    @outlasts_hibernation
    async def forward(
        self, app_id: str, target: bytes, prefix: bytes | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        app, deploy = await self._catalog.with_live_deploy(app_id)
        if app is None or (org := await self._orgs.get(app.org_id, terminated=True)).terminated_at:
            raise _no_such_app()
        principal = replace(await self._caller(HTTPConnection(scope), app, org), is_visitor=True)
        if deploy is None or deploy.sandbox_id is None:
            raise _not_running()
        proxied = ProxyRequest(principal, deploy.sandbox_id, deploy.config["port"], target, prefix, via="app")
        self.in_flight[proxied.sandbox_id] += 1
        try:
            try:
                await self._forwarding.forward(proxied, scope, receive, send)
            except StockadeError as error:
                if error.code != "port_closed" or not await self._server_returns(proxied.sandbox_id):
                    raise
                await self._forwarding.forward(proxied, scope, receive, send)
        except (NotFound, PermissionDenied):  # Its machine has died or may not wake. Nobody is told why.
            raise _not_running() from None
        finally:
            self.in_flight -= Counter([proxied.sandbox_id])

    async def _server_returns(self, sandbox_id: str) -> bool:
        """A request that meets a machine just booted from its disk waits for the app to start in it."""
        deadline = time.monotonic() + _START_SECONDS
        while (sandbox := await self._sandboxes.row(sandbox_id)) and lacks_server(sandbox):
            if sandbox.ended or time.monotonic() > deadline:
                raise _not_running()
            await asyncio.sleep(0.25)
        return bool(sandbox and sandbox.reboots)

    async def _caller(self, connection: HTTPConnection, app: AppRow, org: OrgInfo) -> principals.Principal:
        if app.public:
            anyone = principals.Principal(
                org.id, org.slug, "anonymous", app.id, source_ip=source_ip(connection)
            )
            if current := requester.get():
                current.principal = anyone
            return anyone
        key = connection.headers.get("x-api-key") or offered_key(connection)
        principal = await self._authenticator.authenticate(key, source_ip(connection))
        if principal.org_id != org.id:
            raise _no_such_app()
        return await self._authenticator.authorize(principal, principals.Scope.SANDBOXES)


class AppProxy:
    def __init__(self, traffic: Traffic, settings: ports.Settings, app: ASGIApp) -> None:
        self._app, self._traffic = app, traffic
        self._domains = {settings.domain or "localhost", "localhost"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host = HTTPConnection(scope).headers.get("host", "").lower().partition(":")[0].removesuffix(".")
        label, _, domain = host.partition(".")
        path, query = scope["raw_path"], b"?" + scope["query_string"] if scope["query_string"] else b""
        if domain in self._domains and _LABEL.fullmatch(label):
            scope["route"] = SimpleNamespace(path="{app_id}.{domain}")
            await self._traffic.forward(label, path + query, None, scope, receive, send)
        elif found := _PATH.fullmatch(path):
            scope["route"] = SimpleNamespace(path="/apps/{app_id}/{path}")
            if found[3] or scope["type"] != "http":
                target = (found[3] or b"/") + query
                await self._traffic.forward(found[2].decode(), target, found[1], scope, receive, send)
            else:  # Relative links need the slash.
                await RedirectResponse((path + b"/" + query).decode("latin-1"))(scope, receive, send)
        else:
            await self._app(scope, receive, send)


def _no_such_app() -> NotFound:
    return NotFound("There is no such app.", code="app_not_found")


def _not_running() -> Unavailable:
    return Unavailable("This app is not running at the moment.", code="app_not_running", retry_after=2)
