"""How the API describes apps, deploys and variables."""

from datetime import datetime

from pydantic import Field

from stockade_gateway.apps.catalog import Apps
from stockade_gateway.apps.config import AppConfig
from stockade_gateway.apps.deploys import Deploys
from stockade_gateway.apps.door import url_of
from stockade_gateway.apps.tables import UNFINISHED, AppRow, Status
from stockade_gateway.apps.variables import Variables
from stockade_gateway.core.bodies import View
from stockade_gateway.core.principal import Principal
from stockade_gateway.gateway import Gateway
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
    scope: str


async def describe(gateway: Gateway, app: AppRow, base_url: str) -> App:
    deploys = await gateway.use(Deploys).of(app)
    live = next((deploy for deploy in deploys if deploy.status == Status.LIVE), None)
    status = "created" if not deploys else "deploying" if deploys[0].status in UNFINISHED else "failed"
    if live:
        sandbox = await gateway.use(Catalog).row(live.sandbox_id) if live.sandbox_id else None
        status = sandbox.status if sandbox and not sandbox.ended else "restarting"
    return App(
        **app.config,
        id=app.id,
        name=app.name,
        public=app.public,
        url=url_of(gateway, app.id, base_url),
        status=status,
        error=(live.error if live else None) or (deploys[0].error if deploys else None),
        sandbox_id=live.sandbox_id if live else None,
        active_deployment_id=live.id if live else None,
        env={row.key: row.value for row in await gateway.use(Variables).of(app) if row.value is not None},
        created_at=app.created_at,
    )


class AppViews:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def find(self, principal: Principal, base_url: str) -> list[App]:
        return [
            await describe(self._gateway, app, base_url)
            for app in await self._gateway.use(Apps).find(principal)
        ]
