"""Official templates that nobody has built yet."""

import asyncio
import threading

import pytest

from stockade_gateway.templates import intake
from stockade_gateway.templates.building import builder
from stockade_guest.images import ImageBuildError, OfficialImage, official_image
from stockade_guest.images.official import builder_image
from stockade_guest.images.recipes import RECIPES
from tests.gateway.inprocess.images import BuildHost, built
from tests.gateway.inprocess.rig import ok, running_rig, until


class Mirror:
    """Stands in for mmdebstrap, which needs a network and minutes."""

    def __init__(self):
        self.may_end, self.is_broken, self.builds = threading.Event(), False, 0

    def build(self, name, progress):
        self.builds += 1
        progress("downloading packages: from /a/private/path")
        assert self.may_end.wait(60)
        if self.is_broken:
            raise ImageBuildError("mmdebstrap failed at user:password@mirror")
        empty = builder_image()
        return OfficialImage(RECIPES[name].manifest(empty.manifest.rootfs), empty.rootfs)


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setattr(builder, "official_image", (made := Mirror()).build)
    monkeypatch.setattr(intake, "cached_official_images", lambda: [official_image("base")])
    yield made
    made.may_end.set()


@pytest.fixture
async def rig(mirror, request):
    async with running_rig(BuildHost, templates=getattr(request, "param", {})) as made:
        yield made


async def create_until(org, text):
    async def said():
        return text in (reply := await org.post("/v1/sandboxes", json={"template": "docker"})).text and reply

    return await until(said, text)


async def test_first_creates_share_one_build_and_say_how_far_it_is(rig, org, mirror):
    for reply in await asyncio.gather(*(create_until(org, "(downloading packages)") for _ in range(3))):
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "5")
    mirror.may_end.set()
    assert ok(await create_until(org, '"running"'))["template"] == "docker"
    await rig.sql("UPDATE generations SET state = 'revoked' WHERE template = 'docker'")
    await create_until(org, "generation_revoked")
    assert mirror.builds == 1


async def test_a_failed_build_is_not_repeated_at_once_and_its_log_is_the_operators(org, mirror):
    mirror.is_broken = True
    mirror.may_end.set()
    for _ in range(2):
        reply = await create_until(org, "stockade template build docker")
        assert reply.status_code == 404 and "password" not in reply.text
    assert mirror.builds == 1


@pytest.mark.parametrize("rig", [{"build_on_first_use": False}], indirect=True)
async def test_an_operator_can_turn_it_off(org, mirror):
    await create_until(org, "An operator adds it")
    assert mirror.builds == 0


async def test_an_orgs_own_docker_template_hides_the_official_one_from_that_org_alone(rig, org, mirror):
    mirror.may_end.set()
    other = await rig.new_org()
    official = ok(await create_until(other, '"running"'))["generation"]
    own = await built(org, name="docker")
    for caller, generation in ((org, own), (other, official)):
        sandbox = ok(await create_until(caller, '"running"'))
        listed = [
            one["generation"] for one in ok(await caller.get("/v1/templates")) if one["name"] == "docker"
        ]
        assert [sandbox["generation"]] == listed == [generation]
        ok(await caller.post(f"/v1/sandboxes/{sandbox['id']}/snapshots", json={}))
        assert bool(rig.host.requests("SnapshotSandbox")[-1].image_key) == (caller is org)
    assert (await other.delete("/v1/templates/docker")).status_code == 403
    ok(await org.delete("/v1/templates/docker"))
    assert ok(await create_until(org, '"running"'))["generation"] == official
