"""Volumes and ports through PandaStack's published SDK."""

from urllib.parse import urlsplit

import httpx
import pandastack
import pytest

from tests.harness.programs import PATIENCE


@pytest.fixture
def client(stack):
    return pandastack.Client(api_url=stack.url, api_key=stack.new_org()[0].api_key, timeout=120 * PATIENCE)


def test_a_volume_is_a_block_device_that_outlives_its_sandbox(client):
    client.volumes.create("data", size_mb=8)
    assert [(each["name"], each["size_mb"]) for each in client.volumes.list()] == [("data", 8)]
    mounts = [{"name": "data", "read_only": False}]
    with client.sandboxes.create(template="base", volumes=mounts) as first:
        device = client.volumes.get("data")["attachments"][0]["device"]
        assert first.exec(f"echo kept | sudo dd of={device} conv=fsync").exit_code == 0
    with client.sandboxes.create(template="base", volumes=mounts) as second:
        assert second.exec(f"sudo head -c 4 {device}").stdout == "kept"
    client.volumes.delete("data")
    with pytest.raises(pandastack.NotFoundError):
        client.volumes.get("data")


def test_a_preview_url_needs_more_than_the_id(stack, client):
    client.preview_host = "localhost"
    with client.sandboxes.create(template="base") as sandbox:
        sandbox.exec("echo served >index.html; /.stockade/agent/busybox httpd -p 8000")
        host = {"Host": urlsplit(sandbox.preview_urls()[8000]).netloc}
        assert httpx.get(stack.url, headers=host).status_code == 401
        assert httpx.get(stack.url, headers={**host, "X-API-Key": client.api_key}).text == "served\n"
