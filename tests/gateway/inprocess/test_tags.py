"""A template's tags and largest size, as E2B's SDKs set and read them."""

import secrets

import pytest
from e2b.api.client import models

from tests.gateway.inprocess.images import BuildHost, built, states
from tests.gateway.inprocess.rig import ok, running_rig, until


@pytest.fixture
async def rig():
    async with running_rig(BuildHost) as made:
        yield made


async def build(org, name, *, content=None, base=None, **asked):
    """The id of its generation."""
    made = ok(await org.post("/v3/templates", json={"name": name, **asked}))
    path = f"/templates/{made['templateID']}/builds/{made['buildID']}"
    steps = [
        {"type": "USER", "args": ["root"]},
        {"type": "ENV", "args": ["A", content or secrets.token_hex(4)]},
    ]
    source = {"fromTemplate": base} if base else {"fromImage": "scratch"}
    ok(await org.post("/v2" + path, json={**source, "steps": steps}))

    async def ready():
        status = ok(await org.get(path + "/status"))
        assert "reason" not in status, status["reason"]
        return status["status"] == "ready"

    await until(ready, "the build")
    return ok(await org.get(f"/v1/templates/builds/{made['buildID'].partition('-')[0]}"))["generation"]


async def started(org, *references):
    """The generation that each starts, or the status of its refusal."""
    found = []
    for reference in references:
        reply = await org.post("/sandboxes", json={"templateID": reference})
        if reply.is_success:
            path = f"/v1/sandboxes/{reply.json()['sandboxID']}"
            found.append(ok(await org.get(path))["generation"])
            ok(await org.delete(path))
        else:
            found.append(reply.status_code)
    return found


def assign(org, target, *tags):
    return org.post("/templates/tags", json={"target": target, "tags": tags})


async def test_a_tag_stays_with_its_build_until_it_is_moved(rig, org):
    first = await build(org, "web:staging", tags=["V1.0"])
    assert await started(org, "web:staging", "web:V1.0", "web", "web:none") == [first, first, 404, 404]
    assigned = models.AssignedTemplateTags.from_dict(ok(await assign(org, "web:staging", "prod", "default")))
    second = await build(org, "web:staging", base="web:V1.0")
    assert await started(org, "web:staging", "web:prod", "web") == [second, first, first]
    tags = [models.TemplateTag.from_dict(each) for each in ok(await org.get("/templates/web/tags"))]
    assert [each.tag for each in tags if each.build_id == assigned.build_id] == ["V1.0", "default", "prod"]

    ok(await assign(org, "web:staging", "prod", "default"))
    assert await started(org, "web:prod", "web", "web:V1.0") == [second, second, first]
    page = await org.get("/templates/web/builds", params={"limit": 1})
    rest = await org.get("/templates/web/builds", params={"nextToken": page.headers["X-Next-Token"]})
    listed = [models.TemplateBuildWithTags.from_dict(each).tags for each in ok(page) + ok(rest)]
    assert listed == [["default", "prod", "staging"], ["V1.0"]]
    assert ok(await org.get("/templates/web/builds", params={"tags": "V1.0"})) == ok(rest)

    ok(await org.request("DELETE", "/templates/tags", json={"name": "web", "tags": ["V1.0", "prod"]}))
    assert await states(org) == ["retired", "approved"]
    assert await started(org, "web:V1.0", "web:prod", "web") == [404, 404, second]
    ok(await org.delete("/templates/web"))
    assert (await org.get("/templates/aliases/web")).status_code == 404


async def test_a_rollback_moves_the_bare_name_alone(org):
    await built(org)
    second = await built(org)
    ok(await assign(org, "web", "stable"))
    third = await built(org)
    ok(await assign(org, "web", "latest"))
    assert await states(org) == ["retired", "approved", "approved"]
    assert ok(await org.post("/v1/templates/web/rollback", json={}))["id"] == second
    assert await started(org, "web", "web:stable", "web:latest") == [second, second, third]


async def test_a_tag_gets_round_no_approval_and_no_owner(rig, org):
    first = await build(org, "web:prod", content="same")
    assert await build(org, "web:v1", content="same") == first
    ok(await org.put("/v1/template-policy", json={"approval": "manual"}))
    second = await build(org, "web:prod", tags=["v2"])
    assert await started(org, "web:prod", "web:v1", "web:v2") == [first, first, 403]
    for caller, target, tag, status in (
        (org, "web:v2", "prod", 403),
        (org, "base", "mine", 403),
        (org, "web:v1", "web:", 400),
        (await rig.new_org(), "web:v1", "theirs", 404),
    ):
        assert (await assign(caller, target, tag)).status_code == status
    ok(await org.post(f"/v1/generations/{second}/approve"))
    ok(await org.post(f"/v1/generations/{first}/revoke", json={"reason": "A test."}))
    assert await started(org, "web:prod", "web:v1") == [second, 403]


async def test_a_restore_redoes_the_moves_of_tags(rig, org):
    await build(org, "web:v1", tags=["prod"])
    second = await build(org, "web:v2")
    backup = rig.backup()
    ok(await assign(org, "web:v2", "prod"))
    ok(await org.delete("/templates/web:v1"))
    await rig.restore(backup)
    assert await started(org, "web:prod", "web:v1") == [second, 404]


async def test_a_templates_sizes_are_described_and_kept_to(org):
    assert (await org.post("/v3/templates", json={"name": "web", "maxMemoryMB": 128})).status_code == 400
    await build(org, "web", memoryMB=256, maxMemoryMB=512, maxCpuCount=2)
    default = models.TemplateV2.from_dict(ok(await org.get("/v2/templates/web"))).default_build
    assert (default.memory_mb, default.max_memory_mb, default.max_cpu_count) == (256, 512, 2)
    made = ok(await org.post("/sandboxes", json={"templateID": "web", "cpuCount": 2, "memoryMB": 512}))
    assert (made["cpuCount"], made["memoryMB"]) == (2, 512)
    refused = await org.post("/sandboxes", json={"templateID": "web", "memoryMB": 640})
    assert refused.status_code == 400 and "at most 512" in refused.text
    listed, token = [], ""
    while token is not None:
        page = await org.get("/v2/templates", params={"limit": 1, "nextToken": token})
        listed += [models.Template.from_dict(each).template_id for each in ok(page)]
        token = page.headers.get("X-Next-Token")
    assert listed.count("web") == 1 and "base" in listed
