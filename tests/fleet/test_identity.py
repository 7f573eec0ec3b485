"""Identities in a whole fleet: real guests, on hosts in namespaces of their own."""

import grpc
import pytest

from stockade_protos.host.v1 import host_pb2, host_pb2_grpc
from stockade_protos.snapshot.v1 import store_pb2, store_pb2_grpc
from tests.harness.programs import eventually


def channel(pem, host, service, port):
    own, trusted = pem.read_bytes(), pem.with_name("authority.pem").read_bytes()
    options = [("grpc.ssl_target_name_override", f"{host.name}.{service}.stockade.internal")]
    return grpc.secure_channel(
        f"{host.address}:{port}", grpc.ssl_channel_credentials(trusted, own, own), options
    )


def test_a_sandbox_runs_through_either_gateway_while_every_certificate_is_renewed(fleet):
    with fleet.sandbox() as sandbox:
        sandbox.files.write("note", "kept")
        for machine in fleet.machines:
            fleet.authority.renew(machine.identity)
        other = fleet.gateways[1].client.sandboxes.get(sandbox.id)
        for _ in range(5):
            assert [each.exec("sleep 0.1; cat note").stdout for each in (sandbox, other)] == ["kept", "kept"]
        host = fleet.host_of(sandbox).name
        sandbox.exec("getent hosts denied.test")
        for name, service in (("sandbox.created", "hostd"), ("egress.denied", "netd")):
            event = fleet.gateways[1].wait_for_event(name, resource=sandbox.id)
            assert event["host"] == host and event["log"]["header"]["producer"].startswith(
                f"{service}/{host}."
            )
    eventually(lambda: fleet.gateway.events(resource=sandbox.id, event="sandbox.destroyed"))


def test_a_host_obeys_a_gateway_and_no_other_host(fleet):
    target, other = fleet.hosts
    with channel(fleet.gateway.identity / "gateway.pem", target, "hostd", 8472) as gateway:
        assert (
            host_pb2_grpc.HostServiceStub(gateway).GetHost(host_pb2.GetHostRequest()).host.id == target.name
        )
    with (
        channel(other.identity / "hostd.pem", target, "hostd", 8472) as host,
        pytest.raises(grpc.RpcError, match="may not call"),
    ):
        host_pb2_grpc.HostServiceStub(host).GetHost(host_pb2.GetHostRequest())
    with (
        channel(fleet.gateway.identity / "gateway.pem", target, "snapshotd", 8473) as gateway,
        pytest.raises(grpc.RpcError, match="may not call"),
    ):
        store_pb2_grpc.StoreServiceStub(gateway).Save(store_pb2.SaveRequest())
