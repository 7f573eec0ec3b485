"""An app's stable URL, which leads to whichever sandbox is live."""

import re
from collections import Counter
from types import SimpleNamespace
from urllib.parse import urlsplit

from sqlalchemy import select
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from stockade_gateway.apps.tables import AppRow, DeployRow, Status
from stockade_gateway.core import principal as principals
from stockade_gateway.core.principal import requester
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.dependencies import offered_key, source_ip
from stockade_gateway.identity.tables import OrgRow
from stockade_gateway.ingress import ports
from stockade_gateway.ingress.forwarding import Forwarding
from stockade_gateway.ingress.proxy_request import ProxyRequest
from stockade_gateway.sandboxes.access import outlasts_hibernation
from stockade_services.errors import NotFound, PermissionDenied, Unavailable

_ID = "app[a-z2-7]{20}"
_LABEL = re.compile(_ID)
_PATH = re.compile(rb"(/apps/(%s))(/.*)?" % _ID.encode(), re.DOTALL)


def url_of(gateway: Gateway, app_id: str, base: str) -> str:
    """`base` is the gateway's URL as the caller knows it."""
    if domain := gateway.configured(ports.Settings).domain:
        parts = urlsplit(base)
        return f"{parts.scheme}://{app_id}.{domain}{f':{parts.port}' if parts.port else ''}/"
    return f"{base.rstrip('/')}/apps/{app_id}/"


class Traffic:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.in_flight: Counter[str] = Counter()

    @outlasts_hibernation
    async def forward(
        self, app_id: str, target: bytes, prefix: bytes | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        live = (DeployRow.app_id == AppRow.id) & (DeployRow.status == Status.LIVE)
        query = (
            select(AppRow, OrgRow, DeployRow)
            .select_from(AppRow)
            .join(OrgRow, OrgRow.id == AppRow.org_id)
            .outerjoin(DeployRow, live)
        )
        async with self._gateway.read() as session:
            found = (
                await session.execute(query.where(AppRow.id == app_id, AppRow.deleted_by.is_(None)))
            ).first()
        if found is None or found[1].terminated_at:
            raise _no_such_app()
        app, org, deploy = found
        principal = await self._visitor(HTTPConnection(scope), app, org)
        if deploy is None or deploy.sandbox_id is None:
            raise _not_running()
        visit = ProxyRequest(principal, deploy.sandbox_id, deploy.config["port"], target, prefix, via="app")
        self.in_flight[visit.sandbox_id] += 1
        try:
            await self._gateway.use(Forwarding).forward(visit, scope, receive, send)
        except (
            NotFound,
            PermissionDenied,
        ):  # Its machine has died or may not wake. A visitor is not told why.
            raise _not_running() from None
        finally:
            self.in_flight[visit.sandbox_id] -= 1
            if not self.in_flight[visit.sandbox_id]:
                del self.in_flight[visit.sandbox_id]

    async def _visitor(self, connection: HTTPConnection, app: AppRow, org: OrgRow) -> principals.Principal:
        if app.public:
            anyone = principals.Principal(
                org.id, org.slug, "anonymous", app.id, source_ip=source_ip(connection)
            )
            if current := requester.get():
                current.principal = anyone
            return anyone
        authenticator = self._gateway.use(Authenticator)
        key = connection.headers.get("x-api-key") or offered_key(connection)
        principal = await authenticator.authenticate(key, source_ip(connection))
        if principal.org_id != org.id:
            raise _no_such_app()
        return await authenticator.authorize(principal, principals.Scope.SANDBOXES)


class AppDoor:
    def __init__(self, app: ASGIApp, gateway: Gateway) -> None:
        self._app = app
        self._traffic = gateway.use(Traffic)
        self._domains = {gateway.configured(ports.Settings).domain or "localhost", "localhost"}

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
