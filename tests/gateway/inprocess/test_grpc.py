"""The gRPC face does what the HTTP face does, for the same keys."""

import json
import re

import grpc
import pytest
import pytest_asyncio
from google.protobuf import descriptor_pool
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message_factory import GetMessageClass

from stockade_gateway.wiring.faces import app_of, server_of
from stockade_protos.audit.v1 import evidence_pb2
from stockade_protos.host.v1.host_pb2 import GetMetricsResponse
from tests.gateway.inprocess.grpc_routes import HTTP_ONLY, METHODS
from tests.gateway.inprocess.images import BuildHost, add_finding, built, ended
from tests.gateway.inprocess.rig import URL, ok, running_rig

pytestmark = pytest.mark.asyncio(loop_scope="module")


class Face:
    def __init__(self, rig, channel, services):
        self.rig, self._channel = rig, channel
        found = map(descriptor_pool.Default().FindServiceByName, services)
        self.methods = {method.name: method for service in found for method in service.methods}

    async def replies(self, caller, name, /, **fields):
        method = self.methods[name]
        request = ParseDict(fields, GetMessageClass(method.input_type)())
        call = self._channel.unary_stream(f"/{method.containing_service.full_name}/{name}")(
            request.SerializeToString(), metadata=[("authorization", caller.headers["Authorization"])]
        )
        return [GetMessageClass(method.output_type).FromString(reply) async for reply in call]

    async def __call__(self, caller, name, /, **fields):
        (reply,) = await self.replies(caller, name, **fields)
        return MessageToDict(reply, preserving_proto_field_name=True)

    async def document(self, caller, name, /, **fields):
        return b"".join(reply.chunk for reply in await self.replies(caller, name, **fields))

    async def status(self, caller, name, /, **fields):
        try:
            await self.replies(caller, name, **fields)
        except grpc.aio.AioRpcError as error:
            return error.code().name
        return "OK"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def face():
    async with running_rig(BuildHost) as rig:
        server, address = server_of(rig.gateway, URL), f"unix:{rig.home.path}/grpc"
        services = list(server._services)
        async with server.listen(address), grpc.aio.insecure_channel(address) as channel:
            yield Face(rig, channel, services)


def within(reply, http):
    """Whether all that the gRPC reply says is in the HTTP one."""
    if isinstance(reply, dict):
        return all(within(value, http[name]) for name, value in reply.items())
    if isinstance(reply, list):
        return len(reply) == len(http) and all(map(within, reply, http))
    return reply == http or str(reply).rstrip("Z0") == str(http).rstrip("Z0")


async def test_every_route_has_a_method_or_a_reason_to_have_none(face):
    paths = app_of(face.rig.gateway).openapi()["paths"]
    routes = {f"{verb.upper()} {path}" for path in paths if path.startswith("/v1/") for verb in paths[path]}
    excused = {
        entry: {route for route in routes if route == entry or f" {entry}/" in route + "/"}
        for entries in HTTP_ONLY.values()
        for entry in entries
    }
    edit = "In tests/gateway/inprocess/grpc_routes.py,"
    new = sorted(routes.difference(METHODS, *excused.values()))
    assert not new, "\n".join(
        f'{edit} add "{route}": "ItsMethod" to METHODS, or "{route}" under a reason in HTTP_ONLY.'
        for route in new
    )
    gone = sorted(METHODS.keys() - routes) + [entry for entry, covered in excused.items() if not covered]
    assert not gone, f"{edit} remove {gone}, which the gateway does not serve."
    unpaired = sorted(face.methods.keys() ^ set(METHODS.values()))
    assert not unpaired, f"{edit} METHODS must name every served method and no other: see {unpaired}."


async def test_a_method_refuses_the_keys_that_its_route_refuses(face):
    rig, org = face.rig, await face.rig.new_org()
    keys = {"operator": rig.operator}
    org = rig.caller(ok(await org.post("/v1/keys/claim"))["api_key"])  # Or a claim below would end the keys.
    for scope in ("sandboxes", "audit", "admin"):
        made = ok(await org.post("/v1/keys", json={"name": scope, "scopes": [scope]}))
        keys[scope] = rig.caller(made["api_key"])
    rig.auditd.down = True  # Its stand-in lacks most methods.
    refusals, differences = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED"}, []
    for name, route in {name: route for route, name in METHODS.items()}.items():
        verb, path = re.sub(r"\{\w+\}", "2026-01", route).split()
        for holder, key in keys.items():
            by_http = refusals.get((await key.request(verb, path, json={})).status_code)
            by_grpc = await face.status(key, name, **({"month": "2026-01"} if "month" in route else {}))
            if by_http != (by_grpc if by_grpc in refusals.values() else None):
                differences.append((name, holder, by_http, by_grpc))
    rig.auditd.down = False
    assert differences == []


async def test_policies_and_secrets(face):
    org = await face.rig.new_org()
    await face(org, "SetSecret", name="hub", host="hub.example", value="Bearer hidden")
    for host in ("a.example", "b.example"):
        await face(
            org, "SaveEgressPolicy", name="p", draft={"allow": [{"destination": host, "reason": "Used."}]}
        )
    settings = (await face(org, "SetDefaultEgress", policy="p"))["settings"]
    assert (settings["default_policy"], settings["ceiling"]["any_destination"]) == ("p", True)
    assert (await face(org, "GetEgressSettings"))["settings"] == settings
    sandbox = await org.sandbox()
    for reply, path in (
        ((await face(org, "ListSecrets"))["secrets"], "secrets"),
        ((await face(org, "GetEgressPolicy", name="p@1"))["policy"], "egress/policies/p@1"),
        ((await face(org, "ListEgressPolicyVersions", name="p"))["policies"], "egress/policies/p/versions"),
        (await face(org, "GetSandboxEgress", sandbox_id=sandbox), f"sandboxes/{sandbox}/egress"),
        (await face(org, "SuggestEgressPolicy", policy="p"), "egress/suggestion?policy=p"),
    ):
        assert reply and within(reply, ok(await org.get(f"/v1/{path}"))), path
    assert await face.status(await face.rig.new_org(), "GetSandboxEgress", sandbox_id=sandbox) == "NOT_FOUND"


async def test_generations_builds_and_findings(face):
    org = await face.rig.new_org()
    first, second = await built(org), await built(org)
    assert (await face(org, "RollBackTemplate", template="web"))["generation"]["id"] == first
    assert (await face(org, "GetGeneration", id=second))["generation"]["state"] == "retired"
    listed = (await face(org, "ListGenerations", template="web"))["generations"]
    assert [one["manifest"]["template"] for one in listed] == ["web", "web"]
    assert json.loads(await face.document(org, "GetSbom", id=first))["bomFormat"] == "CycloneDX"
    assert (await face(org, "ScanGeneration", id=first))["generation"]["scan"]["status"]

    finding = await add_finding(face.rig, first)
    assert await face.status(org, "AcceptFinding", id=finding, days=1) == "INVALID_ARGUMENT"
    await face(org, "AcceptFinding", id=finding, days=1, reason="Not reachable.")
    found = (await face(org, "ListFindings", template="web"))["finding"]
    assert found["status"] == "accepted" and within([found], ok(await org.get("/v1/findings?template=web")))
    assert (
        json.loads(await face.document(org, "GetExposure", advisory="T-1"))["generations"][0]["id"] == first
    )

    build = await ended(org, (await face(org, "RebakeTemplate", name="web"))["build"])
    assert within((await face(org, "GetTemplateBuild", id=build["id"]))["build"], build)
    assert len((await face(org, "ListTemplateBuilds"))["builds"]) == 3
    log = await face.replies(org, "ReadBuildLog", id=build["id"])
    assert log and log == await face.replies(org, "ReadBuildLog", id=build["id"], follow=True)

    assert await face.status(org, "SetApprovalPolicy", policy={"approval": "no"}) == "INVALID_ARGUMENT"
    await face(org, "SetApprovalPolicy", policy={"approval": "manual"})
    assert await face(org, "GetApprovalPolicy") == {"policy": {"approval": "manual"}}
    assert await face.status(await face.rig.new_org(), "GetGeneration", id=first) == "NOT_FOUND"


async def test_a_sandbox_is_sized_and_measured(face, monkeypatch):
    org = await face.rig.new_org()
    sandbox = (await face(org, "CreateSandbox", options={"cpu": 2, "memory_mb": 1024}))["sandbox"]
    assert (sandbox["cpu"], sandbox["memory_mb"]) == (2, 1024)
    reply = GetMetricsResponse(samples=[{"at": {"seconds": 1}}, {"at": {"seconds": 2}, "cpu_ms": 500}])
    monkeypatch.setattr(face.rig.host, "GetMetrics", lambda *_: reply, raising=False)
    samples = (await face(org, "GetSandboxMetrics", sandbox_id=sandbox["id"]))["samples"]
    assert [one.get("cpu_percent") for one in samples] == [None, 25]


async def test_an_org_is_changed_and_terminated(face):
    org, operator = await face.rig.new_org(), face.rig.operator
    assert (await face(org, "GetCaller"))["org_id"] == org.id
    await face(operator, "ChangeOrg", org=org.slug, limits={"max_sandboxes": 3})
    assert (await face(operator, "GetOrg", org=org.id))["org"]["max_sandboxes"] == 3
    assert (await face(operator, "TerminateOrg", org=org.id))["receipt"]["resource"]["id"] == org.id
    assert await face.status(org, "GetCaller") == "UNAUTHENTICATED"


async def test_a_pack_larger_than_a_message_arrives_whole(face, monkeypatch):
    org, asked, pack = await face.rig.new_org(), [], bytes(range(256)) * 20_000

    async def make_pack(request, timeout):
        asked.append((request.caller.tenant.org_id, request.start.seconds, request.sample_size))
        yield evidence_pb2.MakePackResponse(chunk=pack)

    monkeypatch.setattr(face.rig.gateway.evidence_reports._auditd, "MakePack", make_pack)
    assert await face.document(org, "MakeEvidencePack", start="1970-01-02T00:00:00Z") == pack
    assert asked == [(org.id, 86_400, 25)]
    assert await face.status(org, "MakeEvidencePack", sample_size=201) == "INVALID_ARGUMENT"
    assert await face.status(org, "ReadFiledPack", month="../x") == "INVALID_ARGUMENT"
