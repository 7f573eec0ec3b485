"""Apps."""

from tests.gateway.inprocess import hosting
from tests.gateway.inprocess.cases import case, exempt
from tests.gateway.inprocess.hosting import GIT_URL, deployed, new_app
from tests.gateway.inprocess.rig import ok

HOST, SETTINGS = hosting.HostingHost, hosting.SETTINGS
APPS = "SELECT id, public FROM apps WHERE org_id = :org"
VARIABLES = "SELECT key, value, secret_id FROM app_variables JOIN apps ON id = app_id WHERE org_id = :org"
DEPLOYS = "SELECT count(*) FROM app_deploys JOIN apps ON apps.id = app_id WHERE org_id = :org"


@case("POST /v1/apps", "app.created", APPS)
async def create_app(rig, org):
    return lambda: org.post("/v1/apps", json={"name": "site", "git_url": GIT_URL})


@case("PATCH /v1/apps/{app_id}", "app.changed", APPS)
@case("PATCH /v1/apps/{app_id}", "app.env_changed", VARIABLES)
async def change_app(rig, org):
    app = await new_app(org, env={"A": "b"})
    return lambda: org.patch(app, json={"public": False, "env": {}})


@case("DELETE /v1/apps/{app_id}", "app.deleted", APPS)
async def delete_app(rig, org):
    app = await new_app(org)
    return lambda: org.delete(app)


@case("POST /v1/apps/{app_id}/deploys", "app.deploy_started", DEPLOYS)
async def deploy(rig, org):
    app = await new_app(org)
    return lambda: org.post(f"{app}/deploys")


@case("POST /v1/apps/{app_id}/rollback", "app.deploy_started", DEPLOYS)
async def roll_back(rig, org):
    app = await new_app(org)
    for ref in ("one", "two"):
        await deployed(org, app, ref)
    return lambda: org.post(f"{app}/rollback")


@case("POST /v1/apps/{app_id}/env/import", "app.env_changed", VARIABLES)
async def import_variables(rig, org):
    app = await new_app(org)
    return lambda: org.post(f"{app}/env/import", json={"dotenv": "A=b"})


@case("PUT /v1/apps/{app_id}/env/{key}", "app.env_changed", VARIABLES)
async def set_secret(rig, org):
    app = await new_app(org)
    return lambda: org.put(f"{app}/env/A", json={"value": "b", "secret": True})


@case("DELETE /v1/apps/{app_id}/env/{key}", "app.env_changed", VARIABLES)
async def unset_secret(rig, org):
    app = await new_app(org)
    ok(await org.put(f"{app}/env/A", json={"value": "b", "secret": True}))
    return lambda: org.delete(f"{app}/env/A")


exempt(
    "Always refused.",
    *(f"{method} /v1/apps/{{app_id}}/domains{{rest:path}}" for method in ("POST", "DELETE")),
)
