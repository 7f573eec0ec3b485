import base64
import json
import os
import secrets
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from stockade import InvalidRequest, StockadeError
from stockade_deploy.daemon import DAEMONS

COMMON = {"event", "event_id", "occurred_at", "tenant", "actor", "action", "resource", "outcome", "retention"}


def test_a_run_leaves_its_trail_in_the_designs_shape(stack, sandbox):
    sandbox.exec("exit 3")
    sandbox.delete()
    destroyed = stack.wait_for_event("sandbox.destroyed", resource=sandbox.id)
    created = stack.wait_for_event("sandbox.created", resource=sandbox.id)
    ran = stack.wait_for_event("sandbox.exec", resource=sandbox.id)
    for event in (created, ran, destroyed):
        assert event.keys() >= COMMON | {"host", "isolation", "image"}
        assert event["tenant"] == {"org_id": stack.access.org_id, "org_slug": stack.access.org}
        assert (event["actor"]["type"], event["actor"]["source_ip"]) == ("api_key", "127.0.0.1")
        assert event["image"] == {"template": "base", "generation": sandbox.info.generation}
        assert event["isolation"]["boundary"] == stack.host().boundary
        assert event["isolation"]["egress_policy"] == "deny-all"
        assert event["retention"]["expires_at"] > event["occurred_at"]
    assert created["occurred_at"] <= ran["occurred_at"] <= destroyed["occurred_at"]
    assert ran["outcome"]["exit_code"] == 3
    assert destroyed["outcome"]["reason"] == "client_kill"
    assert destroyed["lifetime_ms"] > 0
    assert destroyed["data_disposition"]


def files_holding(home, text):
    """Plain files of the home and the run directory that hold the text, bare or in base64."""
    data = text.encode()
    forms = [data, *(base64.b64encode(b"x" * shift + data)[4:-4] for shift in range(3))]
    found = []
    for root in (home.path, home.run):
        for directory, _, names in os.walk(root):
            for path in (Path(directory, name) for name in names):
                try:
                    small = path.is_file() and path.stat().st_size < 64 << 20  # Not images or guests' disks.
                    if small and any(form in content for content in [path.read_bytes()] for form in forms):
                        found.append(path)
                except OSError:
                    continue
    return found


def test_no_customer_content_reaches_a_record_or_a_log(stack, new_sandbox):
    secret, label = f"content{secrets.token_hex(12)}", f"label{secrets.token_hex(12)}"
    sandbox = new_sandbox(env={"TOKEN": secret}, metadata={"job": label})
    assert sandbox.exec(f"echo {secret}; cat >&2", stdin=secret, env={secret: secret}).stderr == secret
    assert secret in sandbox.start(["echo", secret], pty=(80, 24)).wait().stdout
    sandbox.files.write(f"/tmp/{secret}", secret)
    assert sandbox.files.read_text(f"/tmp/{secret}") == secret
    for failing in (
        lambda: sandbox.files.read(f"/no/{secret}"),
        lambda: sandbox.exec("true", cwd=f"/no/{secret}"),
        lambda: sandbox.exec("true", user=secret),
    ):
        with pytest.raises(StockadeError):
            failing()
    with pytest.raises(InvalidRequest):
        sandbox.transport.json("POST", f"{sandbox.path}/exec", json={"cmd": [secret]})
    sandbox.delete()
    stack.wait_for_event("sandbox.destroyed", resource=sandbox.id)
    stack.assert_gone(sandbox.id)

    assert secret not in json.dumps(stack.events() + stack.events(stack.access.operator_key))
    assert files_holding(stack.home, secret) == []
    assert files_holding(stack.home, label), "the search must find what is meant to be stored"


@pytest.mark.parametrize("name", DAEMONS)
def test_each_daemon_serves_health_and_reflection_and_logs_json(stack, name):
    address = stack.access.grpc if name == "gateway" else stack.home.address(name)
    with grpc.insecure_channel(address) as channel:
        reflection = ProtoReflectionDescriptorDatabase(channel)
        services = [service for service in reflection.get_services() if service.startswith("stockade.")]
        assert services
        for service in services:
            assert reflection.FindFileContainingSymbol(service).name.startswith("stockade/")
            request = health_pb2.HealthCheckRequest(service=service)
            assert health_pb2_grpc.HealthStub(channel).Check(request).status == 1
    lines = [json.loads(line) for line in stack.daemon(name).last_lines(10_000)]
    assert any(line["event"] == "started" and line["service"] == name for line in lines)
