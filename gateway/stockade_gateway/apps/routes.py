"""Apps, their deploys and their variables over HTTP. An app is named by its id or its name."""

from typing import Annotated, Any, Literal

import fastapi
from fastapi import APIRouter, Depends, Request, Response
from pydantic import Field

from stockade_gateway.apps import config
from stockade_gateway.apps.catalog import AppCatalog
from stockade_gateway.apps.deploys import Deploys
from stockade_gateway.apps.dotenv import read_dotenv
from stockade_gateway.apps.lifecycle import Apps
from stockade_gateway.apps.output import recent_output
from stockade_gateway.apps.removal import AppRemoval
from stockade_gateway.apps.tables import AppRow
from stockade_gateway.apps.variables import Variables
from stockade_gateway.apps.views import MASK, App, AppViews, Deploy, DeployWithLog, Variable
from stockade_gateway.core.bodies import Body
from stockade_gateway.guests.commands import Commands
from stockade_gateway.http.paging import PageDep, by_age
from stockade_gateway.http.sse import EVENT_STREAM, Stream
from stockade_gateway.identity.dependencies import SandboxUser
from stockade_gateway.sandboxes.routes import set_receipt
from stockade_gateway.templates.build_routes import log_stream
from stockade_services.errors import InvalidArgument, NotSupported


class NewDeploy(Body):
    git_ref: config.GitRef | None = Field(None, description="A branch, tag or commit. By default, the app's.")


class Secrecy(Body):
    secret: bool = False
    scope: Literal["all", "production", "preview"] = "all"


class NewValue(Secrecy):
    value: config.VariableValue


class Dotenv(Secrecy):
    dotenv: str = Field(max_length=1 << 20)


class _Values(Body):
    values: config.Variables


def _checked(values: dict[str, str], secrecy: Secrecy) -> dict[str, str]:
    if secrecy.scope == "preview":
        raise InvalidArgument(
            "Pull request previews, and so the scope `preview`, are not supported by Stockade.",
            code="not_supported",
        )
    return _Values.parse(values=values).values


def routes(
    catalog: AppCatalog,
    apps: Apps,
    views: AppViews,
    deploys: Deploys,
    variables: Variables,
    removal: AppRemoval,
    commands: Commands,
) -> APIRouter:
    router = APIRouter(prefix="/v1/apps", tags=["apps"])

    async def owned(principal: SandboxUser, app_id: str) -> AppRow:
        return await catalog.get(principal, app_id)

    OwnApp = Annotated[AppRow, Depends(owned)]

    @router.post("", status_code=201)
    async def create_app(principal: SandboxUser, request: Request, body: config.NewApp) -> App:
        """Nothing runs until it is deployed."""
        return await views.describe(await apps.create(principal, body), str(request.base_url))

    @router.get("")
    async def list_apps(principal: SandboxUser, request: Request, page: PageDep) -> list[App]:
        rows = page.respond(await catalog.find(principal), by_age)
        return [await views.describe(row, str(request.base_url)) for row in rows]

    @router.get("/{app_id}")
    async def get_app(principal: SandboxUser, app_id: str, request: Request) -> App:
        return await views.describe(await catalog.see(principal, app_id), str(request.base_url))

    @router.patch("/{app_id}")
    async def change_app(
        principal: SandboxUser,
        app: OwnApp,
        request: Request,
        changes: Annotated[
            dict[str, Any],
            fastapi.Body(max_length=100, description="Fields as for a new app. Null resets one."),
        ],
    ) -> App:
        """`public` holds at once, and the rest from the next deploy."""
        return await views.describe(await apps.change(principal, app, changes), str(request.base_url))

    @router.delete("/{app_id}", status_code=204)
    async def delete_app(principal: SandboxUser, app: OwnApp, response: Response) -> None:
        """Its sandboxes, builds, secrets and logs go with it. `Deletion-Id` names the receipt."""
        set_receipt(response, await removal.delete(principal, app.id))

    @router.post("/{app_id}/deploys", status_code=202)
    async def deploy(principal: SandboxUser, app: OwnApp, body: NewDeploy | None = None) -> Deploy:
        return Deploy.model_validate(await deploys.deploy(principal, app, body.git_ref if body else None))

    @router.post("/{app_id}/rollback", status_code=202)
    async def roll_back_app(principal: SandboxUser, app: OwnApp) -> Deploy:
        """Deploy again what the live deploy replaced, with today's variables."""
        return Deploy.model_validate(await deploys.roll_back(principal, app))

    @router.get("/{app_id}/deploys")
    async def list_deploys(app: OwnApp, page: PageDep) -> list[Deploy]:
        """Newest first."""
        rows = page.respond(
            await catalog.deploys(app.id), lambda row: f"{1e11 - row.created_at.timestamp():.6f}"
        )
        return [Deploy.model_validate(row) for row in rows]

    @router.get("/{app_id}/deploys/{deploy_id}")
    async def get_deploy(app: OwnApp, deploy_id: str) -> DeployWithLog:
        row = await deploys.get(app, deploy_id)
        lines = await deploys.lines(row.id)
        return DeployWithLog(
            **dict(Deploy.model_validate(row)), build_logs="".join(f"{line}\n" for line in lines)
        )

    @router.get("/{app_id}/deploys/{deploy_id}/logs", response_class=Stream, responses=EVENT_STREAM)
    async def deploy_logs(app: OwnApp, deploy_id: str) -> Stream:
        """Each event's data is a line of text, until the deploy is live or has failed. The last is `end`."""
        await deploys.get(app, deploy_id)
        return log_stream(deploys.follow(app, deploy_id))

    @router.get("/{app_id}/logs")
    async def app_logs(principal: SandboxUser, app: OwnApp) -> list[str]:
        """The whole lines of the last MiB that the live app printed. It wakes the app."""
        _, live = await catalog.with_live_deploy(app.id)
        return await recent_output(commands, variables, principal, app, live)

    @router.get("/{app_id}/env")
    async def list_variables(app: OwnApp) -> dict[Literal["env"], list[Variable]]:
        return {
            "env": [
                Variable(
                    key=row.key,
                    value=MASK if row.value is None else row.value,
                    secret=row.value is None,
                    disabled=row.disabled,
                    scope=row.scope,
                )
                for row in await variables.of(app)
            ]
        }

    @router.post("/{app_id}/env/import")
    async def import_variables(principal: SandboxUser, app: OwnApp, body: Dotenv) -> dict[str, int]:
        """All of a .env file, or none of it. `total` is how many variables the app now has."""
        values = _checked(read_dotenv(body.dotenv), body)
        total = await variables.set(principal, app, values, secret=body.secret, scope=body.scope)
        return {"imported": len(values), "total": total}

    @router.put("/{app_id}/env/{key}")
    async def set_variable(principal: SandboxUser, app: OwnApp, key: str, body: NewValue) -> Variable:
        """It holds from the next deploy or restart."""
        values = _checked({key: body.value}, body)
        await variables.set(principal, app, values, secret=body.secret, scope=body.scope)
        return Variable(
            key=key, value=MASK if body.secret else body.value, secret=body.secret, scope=body.scope
        )

    @router.delete("/{app_id}/env/{key}", status_code=204)
    async def unset_variable(principal: SandboxUser, app: OwnApp, key: str) -> None:
        await variables.unset(principal, app, key)

    @router.api_route(
        "/{app_id}/domains{rest:path}", methods=["GET", "POST", "DELETE"], include_in_schema=False
    )
    async def domains(_: SandboxUser) -> None:
        raise NotSupported(
            "Custom domains are not supported by Stockade. Put a reverse proxy before the app's URL."
        )

    return router
