"""An install whose home fills up, and is then freed."""

import json

import pytest

from stockade import DiskFull
from stockade_deploy.daemon import DAEMONS
from stockade_services import disk, health
from tests.harness import leaks
from tests.harness.images import offering
from tests.harness.programs import eventually
from tests.harness.small_disk import small_disk
from tests.harness.stack import Stack


@pytest.fixture
def small():
    with small_disk(8192) as made:
        yield made


@pytest.fixture
def install(small):
    with offering(["base"]) as images:
        made = Stack(small.path / "home", environment=images)
        try:
            made.up(port=0)
            yield made
        finally:
            small.free()
            made.down()


def test_deadlines_deletes_and_revocations_work_on_a_full_disk_and_all_else_once_it_is_freed(install, small):
    client = install.client
    deleted, expiring, kept = (client.sandboxes.create("base", ttl_seconds=3600) for _ in range(3))
    key = client.keys.create("leaked", scopes=["sandboxes"])
    expiring.set_ttl(3)
    small.fill()

    client.keys.revoke(key.id)
    assert install.request("GET", "/v1/me", key.api_key).status_code == 401
    deleted.delete()
    eventually(lambda: not leaks.vmm_pids(expiring.id), "the deadline")
    for ended in (deleted, expiring):
        install.wait_for_event("sandbox.destroyed", resource=ended.id)
    small.fill()
    with pytest.raises(DiskFull):
        client.sandboxes.create("base")
    small.fill()
    status = install.cli("status", "--json")
    assert status.returncode == 3
    assert all(health.DISK_FULL in each["problems"] for each in json.loads(status.stdout)["services"])
    install.kill("auditd")
    assert install.up() == ["auditd"]

    small.free()
    eventually(lambda: all(each.healthy for each in install.status()), "health")
    assert kept.exec("echo alive").stdout == "alive\n"
    eventually(lambda: install.host().disk_available_mib, "hostd to see the space")
    assert client.sandboxes.create("base").exec("echo new").stdout == "new\n"
    reserves = [install.home.path / name / "reserve" for name in DAEMONS]
    eventually(lambda: {path.stat().st_size for path in reserves} == {disk.RESERVE_BYTES}, "the reserves")
