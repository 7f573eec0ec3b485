"""A secret, a database or an app is of use only to those whom it names, by whatever way they come."""

import re

import pytest

from stockade_gateway.wiring.faces import app_of
from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_services.errors import NotFound
from tests.gateway.inprocess.hosting import SETTINGS, HostingHost, deployed, new_app, new_database
from tests.gateway.inprocess.images import BuildHost, built, ended
from tests.gateway.inprocess.rig import ok, running_rig, until
from tests.gateway.inprocess.services import Hostd

SECRET, WITH_SECRET = {"host": "api.test", "value": "Bearer one"}, {"secrets": ["token"]}
NO_WAY_IN = re.compile(
    r"(GET|DELETE) $|GET /(lifecycle|metrics|egress|outcome)$|POST /(pause|hibernate|promote)$"
)
"""The routes of a sandbox that describe it or stop it. Every other one, also a new one, must refuse."""
BODIES = {
    "exec": {"cmd": "id"},
    "processes": {"cmd": "id"},
    "signal": {"signal": 9},
    "resize": {"cols": 1, "rows": 1},
    "egress": {"egress": "deny-all"},
    "volumes": {"name": "data"},
    "run": {"code": "1"},
    "move": {"source": "/a", "destination": "/b"},
}


class Files(Hostd):
    def ReadFile(self, request, _):
        raise NotFound("There is no such file.")
        yield

    def WriteFile(self, requests, _):
        list(requests)
        return pb.WriteFileResponse()

    def Exec(self, request, _):
        yield pb.ExecResponse(event={"exited": {}})

    def ListPorts(self, request, _):
        return pb.ListPortsResponse()


class Host(HostingHost, Files):
    def HibernateSandbox(self, request, context):
        self.commits[request.snapshot.ref.id] = self.commits.get(request.sandbox_id)
        return super().HibernateSandbox(request, context)


@pytest.fixture
async def rig():
    async with running_rig(Host, **SETTINGS) as made:
        yield made


async def new_key(rig, org, name="ci", scopes=("sandboxes",)):
    made = ok(await org.post("/v1/keys", json={"name": name, "scopes": scopes}))
    key = rig.caller(made["api_key"])
    key.id = made["id"]
    return key


@pytest.fixture
async def ci(rig, org):
    """A key that was made by the one that set the secret."""
    ok(await org.put("/v1/secrets/token", json=SECRET))
    return await new_key(rig, org)


async def grant(org, resource, grantee="key:ci"):
    """Returns its path."""
    return (
        "/v1/grants/"
        + ok(await org.post("/v1/grants", json={"resource": resource, "grantee": grantee}))["id"]
    )


def refused(response):
    return response.status_code == 403 and "stockade grant add" in response.text


def injected(rig, sandbox):
    return [credential.name for credential in rig.host.specs[sandbox].egress.credentials]


async def may_enter(key, sandbox):
    response = await key.get(f"/v1/sandboxes/{sandbox}/ports")
    return not refused(response) and ok(response) == []


async def test_a_secret_is_its_makers_until_it_is_granted_and_a_new_value_keeps_the_grants(rig, org, ci):
    ok(await org.put("/v1/egress/policies/api", json=WITH_SECRET))
    admin = await new_key(rig, org, "admin", ["admin", "sandboxes"])
    own = await ci.sandbox()
    for key in (ci, admin):
        for egress in (WITH_SECRET, {"text": "secret: token"}, "api", "api@1"):
            assert refused(await key.post("/v1/sandboxes", json={"egress": egress}))
            assert refused(await key.put(f"/v1/sandboxes/{own}/egress", json={"egress": egress}))
    assert {one["details"]["needed"] for one in await rig.events("auth.denied", org)} == {"secret:token"}
    assert injected(rig, await org.sandbox(egress="api")) == ["token"]
    assert (
        await ci.post("/v1/grants", json={"resource": "secret:token", "grantee": "key:ci"})
    ).status_code == 403

    path = await grant(admin, "secret:token")
    ok(await admin.put("/v1/secrets/token", json=SECRET))
    theirs = await ci.sandbox(egress=WITH_SECRET)
    assert injected(rig, theirs) == ["token"] and not await may_enter(admin, theirs)
    assert [one["grantee"] for one in ok(await ci.get("/v1/grants"))] == [f"key:{ci.id}"]
    assert len(ok(await admin.get("/v1/grants", params={"resource": "secret:token"}))) == 2
    ok(await admin.delete(path))
    assert injected(rig, theirs) == [] and list(rig.host.specs[theirs].egress.allow) == []

    await grant(org, "secret:token")
    assert injected(rig, theirs) == ["token"]
    ok(await org.delete("/v1/secrets/token"))
    ok(await org.put("/v1/secrets/token", json=SECRET))
    assert injected(rig, theirs) == []


async def test_no_route_leads_into_a_sandbox_that_has_a_secret(rig, org, ci):
    sandbox, start = await org.sandbox(egress=WITH_SECRET), "/v1/sandboxes/{sandbox_id}"
    snapshot = ok(await org.post(f"/v1/sandboxes/{sandbox}/snapshots"))["id"]
    ok(await org.post("/v1/volumes", json={"name": "data", "size_mb": 16}))
    ok(await org.post(f"/v1/sandboxes/{sandbox}/volumes", json={"name": "data"}))
    routes = [
        (method.upper(), path.removeprefix(start))
        for path, methods in app_of(rig.gateway).openapi()["paths"].items()
        for method in methods
        if path.startswith(start)
    ]
    let_in = []
    for method, rest in [*routes, ("GET", "/proxy/80/")]:
        if not NO_WAY_IN.match(f"{method} {rest}"):
            url = f"/v1/sandboxes/{sandbox}" + re.sub(r"\{\w+\}", "80", rest.replace("{name}", "data"))
            body = BODIES.get(rest.removesuffix("/stream").rpartition("/")[2], {})
            response = await ci.request(method, url, params={"path": "/a"}, json=body)
            let_in += [] if refused(response) else [(method, rest, response.text)]
    assert let_in == [] and len(routes) > 30

    token = ok(await ci.post(f"/sandboxes/{sandbox}/connect", json={"timeout": 1}))["envdAccessToken"]
    as_e2b = {"X-Access-Token": token, "E2b-Sandbox-Id": sandbox}
    assert refused(await ci.get("/files", params={"path": "/a"}, headers=as_e2b))
    assert refused(await ci.post(f"/sandboxes/{sandbox}/fork"))
    assert refused(await ci.post("/v1/sandboxes", json={"from_snapshot": snapshot}))
    assert injected(rig, await ci.sandbox(from_snapshot=snapshot, egress="deny-all")) == []

    await grant(org, "secret:token", "everyone")
    assert await may_enter(ci, sandbox)
    assert injected(rig, await ci.sandbox(from_snapshot=snapshot)) == ["token"]


async def test_a_policy_that_gains_a_secret_gives_it_only_to_what_a_grantee_started(rig, org, ci):
    ok(await org.put("/v1/egress/policies/api", json={"allow": ["a.test"], "reason": "needed"}))
    ok(await org.put("/v1/egress/default", json={"policy": "api"}))
    app = await new_app(ci)
    served = (await deployed(ci, app))["sandbox_id"]
    running, asleep, admins = await ci.sandbox(), await ci.sandbox(), await org.sandbox()
    ok(await ci.post(f"/v1/sandboxes/{asleep}/hibernate"))

    ok(await org.put("/v1/egress/policies/api", json={"allow": ["a.test"], **WITH_SECRET}))
    ok(await ci.post(f"/v1/sandboxes/{asleep}/wake"))
    by_e2b = [
        ok(await ci.post("/sandboxes", json={"templateID": "base", "network": network}))["sandboxID"]
        for network in ({}, {"allowOut": ["b.test"]})
    ]
    others = [running, asleep, served, await ci.sandbox(), *by_e2b, (await deployed(ci, app))["sandbox_id"]]
    assert [injected(rig, one) for one in (admins, *others)] == [["token"], *[[]] * 7]
    assert refused(await ci.patch(app, json={"egress": WITH_SECRET}))


async def test_a_sandbox_stays_closed_until_its_host_has_dropped_the_secret(rig, org, ci):
    sandbox = await org.sandbox(egress=WITH_SECRET)
    rig.host.SetEgress = lambda *_: rig.host.live("none")
    assert (await org.put(f"/v1/sandboxes/{sandbox}/egress", json={"egress": "deny-all"})).status_code == 503
    assert not await may_enter(ci, sandbox)
    del rig.host.SetEgress
    await until(lambda: may_enter(ci, sandbox), "the delivery")


async def test_a_build_has_only_the_secrets_of_whoever_started_it_also_when_the_gateway_repeats_it():
    class Builder(BuildHost, Files):
        pass

    async with running_rig(Builder) as rig:
        org = await rig.new_org()
        ok(await org.put("/v1/secrets/token", json=SECRET))
        ok(await org.put("/v1/egress/policies/api", json=WITH_SECRET))
        ok(await org.put("/v1/egress/default", json={"policy": "api"}))
        system, ci = await rig.gateway.orgs.system(org.id), await new_key(rig, org)
        await built(ci, "FROM scratch\nRUN true\n")
        for expected in ([], ["token"]):
            build = await rig.gateway.rebakes.start(system, "web")
            assert (await ended(org, {"id": build.id}))["status"] == "done"
            assert injected(rig, list(rig.host.specs)[-1]) == expected
            await grant(org, "secret:token")


async def test_a_databases_password_and_machine_are_closed_and_so_is_whatever_was_given_it(rig, org, ci):
    path, user, own = await new_database(rig, org), await org.sandbox(), await ci.sandbox()
    database = ok(await org.get(path))
    ok(await org.post(f"{path}/grants", json={"sandbox_id": user}))
    ok(await org.post(f"/v1/sandboxes/{user}/fork"))
    ((fork,),) = await rig.sql("SELECT id FROM sandboxes WHERE parent_id IS NOT NULL")
    ok(await org.delete(f"{path}/grants/{user}"))
    copy = ok(await org.post(f"/v1/sandboxes/{user}/snapshots"))["id"]

    assert database["password"] and database["password"] not in (await ci.get(path)).text
    for action in ("reset-credentials", "clone", "failover", "wake", "restore-test"):
        assert refused(await ci.post(f"{path}/{action}")), action
    assert refused(await ci.get(f"{path}/connection")) and refused(await ci.delete(path))
    assert refused(await ci.post(f"{path}/grants", json={"sandbox_id": own}))
    assert [await may_enter(ci, one) for one in (database["sandbox_id"], user, fork)] == [False] * 3
    assert refused(await ci.post("/v1/sandboxes", json={"from_snapshot": copy, "egress": "deny-all"}))
    ((volume,),) = await rig.sql("SELECT id FROM volumes")
    assert (await ci.post(f"/v1/sandboxes/{own}/volumes", json={"name": volume})).status_code in (400, 404)

    given = await grant(org, f"database:{database['id']}")
    assert ok(await ci.get(path))["password"] == database["password"] and await may_enter(ci, fork)
    ok(await org.delete(given))
    ok(await org.delete(path))
    assert await may_enter(ci, user) and await rig.sql("SELECT resource FROM access_grants") == [
        ("secret:token",)
    ]


async def test_an_apps_variables_are_closed_and_what_it_serves_is_not(rig, org, ci):
    app = await new_app(org, public=False)
    deploy = await deployed(org, app)
    (build,) = ok(await org.get("/v1/snapshots"))
    copy = ok(await org.post(f"/v1/sandboxes/{deploy['sandbox_id']}/snapshots"))["id"]
    assert refused(await ci.patch(app, json={"start_command": "env"}))
    assert refused(await ci.post(f"{app}/deploys")) and refused(await ci.get(f"{app}/logs"))
    assert refused(await ci.post("/v1/sandboxes", json={"from_snapshot": build["id"]}))
    assert not await may_enter(ci, deploy["sandbox_id"])
    ok(await org.post(f"/v1/sandboxes/{deploy['sandbox_id']}/hibernate"))
    assert (await ci.get(ok(await ci.get(app))["url"])).status_code == 200

    await grant(org, "app:site")
    assert await may_enter(ci, deploy["sandbox_id"])
    kept = await ci.sandbox(from_snapshot=copy)
    ok(await ci.delete(app))
    assert not await may_enter(await new_key(rig, org, "later"), kept) and await may_enter(org, kept)


async def test_a_restore_leaves_the_grants_as_they_last_were(rig, org, ci):
    await new_key(rig, org, "later")
    ok(await org.delete(await grant(org, "secret:token")))
    path, sandbox = await grant(org, "secret:token"), await ci.sandbox(egress=WITH_SECRET)
    backup = rig.backup()
    ok(await org.delete(path))
    await grant(org, "secret:token", "key:later")
    await rig.restore(backup)
    await rig.settled()
    assert {one["grantee_name"] for one in ok(await org.get("/v1/grants"))} == {"first", "later"}
    assert ok(await ci.get("/v1/grants")) == []

    async def dropped():
        return not ok(await ci.get(f"/v1/sandboxes/{sandbox}/egress"))["secrets"]

    await until(dropped, "the sandbox to lose the secret")
    assert injected(rig, sandbox) == []


async def test_a_grant_names_one_thing_of_its_own_org(rig, org, ci):
    stranger, path = await rig.new_org(), await grant(org, "secret:token")
    ok(await stranger.put("/v1/secrets/token", json=SECRET))
    await new_key(rig, org)
    await new_key(rig, org, ci.id)
    for caller, resource, grantee, code in [
        (org, "token", "everyone", "invalid_argument"),
        (org, "secret:token", "ci", "invalid_argument"),
        (org, "secret:other", "everyone", "secret_not_found"),
        (org, "secret:token", "key:ci", "ambiguous_name"),
        (stranger, "secret:token", f"key:{ci.id}", "key_not_found"),
    ]:
        answer = await caller.post("/v1/grants", json={"resource": resource, "grantee": grantee})
        assert answer.json()["code"] == code
    assert await grant(org, "secret:token", f"key:{ci.id}") == path
    assert (await stranger.delete(path)).status_code == 404
    assert refused(await (await new_key(rig, stranger)).post("/v1/sandboxes", json={"egress": WITH_SECRET}))


async def test_a_claim_keeps_what_the_first_key_had_set_up(rig, org, ci):
    sandbox = await org.sandbox(egress=WITH_SECRET)
    owner = rig.caller(ok(await org.post("/v1/keys/claim"))["api_key"])
    assert await may_enter(owner, sandbox) and injected(rig, sandbox) == ["token"]
