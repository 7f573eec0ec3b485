"""How the API describes apps, deploys and variables."""

from dataclasses import dataclass
from datetime import datetime
from urllib.parse import urlsplit

from pydantic import Field

from stockade_gateway.apps.catalog import AppCatalog
from stockade_gateway.apps.config import AppConfig
from stockade_gateway.apps.tables import UNFINISHED, AppRow, Status
from stockade_gateway.apps.variables import Variables
from stockade_gateway.core.bodies import View
from stockade_gateway.core.principal import Principal
from stockade_gateway.ingress import ports
from stockade_gateway.sandboxes.catalog import Catalog

MASK = "••••••••"


class App(AppConfig):
    id: str
    name: str
    public: bool
    url: str
    status: str = Field(
        description="created, deploying or failed; once live, restarting or its sandbox's status."
    )
    error: str | None = Field(description="Why its last deploy or restart failed.")
    sandbox_id: str | None
    active_deployment_id: str | None
    env: dict[str, str] = Field(description="The variables that are not secret.")
    created_at: datetime


class Deploy(View):
    id: str
    app_id: str
    status: Status
    git_ref: str | None
    git_commit: str | None
    framework: str | None
    rollback_to: str | None = Field(description="For a rollback, the deploy that it repeats.")
    sandbox_id: str | None
    error: str | None
    created_at: datetime
    live_at: datetime | None
    ended_at: datetime | None


class DeployWithLog(Deploy):
    build_logs: str


class Variable(View):
    key: str
    value: str = Field(description="A mask, for a secret.")
    secret: bool
    disabled: bool = Field(False, description="After a restore, until it is set again.")
    scope: str


@dataclass
class AppViews:
    _ingress: ports.Settings
    _sandboxes: Catalog
    _catalog: AppCatalog
    _variables: Variables

    async def find(self, principal: Principal, base_url: str) -> list[App]:
        return [await self.describe(app, base_url) for app in await self._catalog.find(principal)]

    async def describe(self, app: AppRow, base_url: str) -> App:
        """`base_url` is the gateway's URL as the caller knows it."""
        deploys = await self._catalog.deploys(app.id)
        live = next((deploy for deploy in deploys if deploy.status == Status.LIVE), None)
        status = "created" if not deploys else "deploying" if deploys[0].status in UNFINISHED else "failed"
        if live:
            sandbox = await self._sandboxes.row(live.sandbox_id or "")
            status = sandbox.status if sandbox and not sandbox.ended else "restarting"
        return App(
            **app.config,
            id=app.id,
            name=app.name,
            public=app.public,
            url=self._url(app.id, base_url),
            status=status,
            error=(live.error if live else None) or (deploys[0].error if deploys else None),
            sandbox_id=live.sandbox_id if live else None,
            active_deployment_id=live.id if live else None,
            env={row.key: row.value for row in await self._variables.of(app) if row.value is not None},
            created_at=app.created_at,
        )

    def _url(self, app_id: str, base: str) -> str:
        if domain := self._ingress.domain:
            parts = urlsplit(base)
            return f"{parts.scheme}://{app_id}.{domain}{f':{parts.port}' if parts.port else ''}/"
        return f"{base.rstrip('/')}/apps/{app_id}/"
