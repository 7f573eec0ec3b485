"""What pulls an image reaches only the proxy, and gets none of the gateway's environment."""

import json
import os
import socket
import sys

import pytest

from stockade_gateway.templates.building import confined, pulling
from stockade_services.destinations import Destinations, DestinationSettings

PROBE = """
import json, os, socket, sys
ports = (os.environ["HTTPS_PROXY"].rpartition(":")[2], sys.argv[1])
reached = [socket.socket().connect_ex(("127.0.0.1", int(port))) == 0 for port in ports]
print(json.dumps([reached, list(os.environ), os.readlink("/proc/self/ns/net")]))
"""


@pytest.mark.parametrize("landlock", [True, False], ids=["landlock", "namespace"])
async def test_only_the_proxy_is_in_reach(monkeypatch, landlock):
    if landlock and not confined.has_landlock():
        pytest.skip("this kernel's Landlock cannot limit TCP")
    monkeypatch.setattr(confined, "has_landlock", lambda: landlock)
    monkeypatch.setenv("GATEWAY_SECRET", "kept")
    proxy = pulling._Proxy(Destinations(DestinationSettings.model_construct()), 1 << 20)
    with socket.create_server(("127.0.0.1", 0)) as other:
        done = await proxy.confine([sys.executable, "-c", PROBE, str(other.getsockname()[1])], {})
    assert done.status == 0, done.errors
    reached, variables, namespace = json.loads(done.output)
    assert reached == [True, False]
    assert "GATEWAY_SECRET" not in variables
    assert (namespace == os.readlink("/proc/self/ns/net")) == landlock
