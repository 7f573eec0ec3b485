"""A real auditd behind mutual TLS, called with right and wrong certificates."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from stockade_deploy.authority import Authority
from stockade_deploy.errors import DeployError
from stockade_protos.audit.v1 import ingest_pb2, ingest_pb2_grpc, log_pb2, log_pb2_grpc
from stockade_protos.common.v1.common_pb2 import Caller, Tenant
from stockade_services import errors, fleet, rpc
from stockade_services.config import ConfigError, ServiceSettings
from stockade_services.events import new_event
from stockade_services.fleet import membership
from stockade_services.home import Home
from stockade_services.ids import new_id
from tests.harness import sealed_network
from tests.harness.fleet import Machine
from tests.harness.programs import PATIENCE, eventually, free_port


class Site:
    def __init__(self, directory):
        self.directory, port = directory, free_port()
        self.address = f"127.0.0.1:{port}"
        self.authority = Authority.create(directory / "authority")
        settings = {"STOCKADE_FLEET_BIND": "127.0.0.1", "STOCKADE_FLEET_AUDITD_PORT": str(port)}
        self.auditd = Machine(directory / "auditd", "auditd-1", ("auditd",), settings)
        self.authority.issue("auditd", "auditd-1", self.auditd.identity)

    def identity(self, role, name):
        self.authority.issue(role, name, out := self.directory / name / "identity")
        return out

    def channel(self, pem):
        own = pem.read_bytes() if pem else None
        trusted = (self.directory / "authority/authority.pem").read_bytes()
        options = [
            ("grpc.ssl_target_name_override", "auditd.stockade.internal"),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        return grpc.secure_channel(self.address, grpc.ssl_channel_credentials(trusted, own, own), options)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    sealed_network.require()
    site = Site(tmp_path_factory.mktemp("site"))
    site.auditd.start("auditd")
    yield site
    site.auditd.down()


def batch(producer="hostd/0a", name="sandbox.created", host="", resource=("sandbox", "sbx1")):
    caller = Caller(tenant=Tenant(org_id=new_id("org_")))
    event = new_event(name, caller, action="test", resource=resource)
    event.host = host
    return ingest_pb2.AppendRequest(producer=producer, events=[{"sequence": 1, "event": event}])


def status_of(channel, request=None):
    try:
        ingest_pb2_grpc.IngestServiceStub(channel).Append(request or batch(), timeout=60)
    except grpc.RpcError as refusal:
        return refusal.code().name
    return "OK"


def stored(channel, request):
    search = log_pb2.ListEventsRequest(caller=Caller(tenant=request.events[0].event.tenant))
    replies = log_pb2_grpc.LogServiceStub(channel).ListEvents(search, timeout=60)
    return [json.loads(line) for reply in replies for line in reply.lines.splitlines()]


def as_daemon(service, identity):
    return fleet.joined(
        type("Settings", (ServiceSettings,), {"service": service})(home=Home(identity.parent))
    )


def test_only_the_fleets_own_certificates_get_a_connection(site, tmp_path):
    Authority.create(tmp_path / "authority").issue("host", "host-1", tmp_path)
    with site.channel(None) as anonymous, site.channel(tmp_path / "hostd.pem") as stranger:
        assert status_of(anonymous) == status_of(stranger) == "UNAVAILABLE"
    with (
        grpc.insecure_channel(site.address) as plain,
        site.channel(site.identity("host", "host-1") / "hostd.pem") as own,
    ):
        assert (status_of(plain), status_of(own)) == ("UNAVAILABLE", "OK")


def test_a_hosts_records_bear_its_name_and_only_a_gateway_reads_them(site):
    request = batch(producer="hostd/host-2.0a")
    with site.channel(site.identity("host", "host-1") / "hostd.pem") as host:
        assert status_of(host, request) == "OK"
        with pytest.raises(grpc.RpcError, match="hostd/host-1 may not call"):
            stored(host, request)
    with site.channel(site.identity("gateway", "gateway-1") / "gateway.pem") as gateway:
        [event] = stored(gateway, request)
    assert (event["host"], event["log"]["header"]["producer"]) == ("host-1", "hostd/host-1.host-2.0a")


@pytest.mark.parametrize(
    ("service", "forged"),
    [
        ("hostd", {"host": "host-2"}),
        ("hostd", {"name": "host.started", "resource": ("host", "host-2")}),
        ("hostd", {"producer": "gateway/0a"}),
        ("hostd", {"name": "key.created"}),
        ("hostd", {"name": "sandbox.egress_changed"}),
        ("netd", {"producer": "netd/0a", "name": "sandbox.destroyed"}),
    ],
)
def test_a_host_cannot_write_records_as_another(site, service, forged):
    request = batch(**forged)
    with site.channel(site.identity("host", "host-1") / f"{service}.pem") as host:
        assert status_of(host, request) == "PERMISSION_DENIED"
    with site.channel(site.identity("gateway", "gateway-1") / "gateway.pem") as gateway:
        assert stored(gateway, request) == []


@pytest.mark.parametrize(("name", "peer"), [("auditd-2@", "auditd"), ("", "hostd")])
async def test_a_caller_refuses_a_server_that_is_not_the_one_it_wanted(site, name, peer):
    with as_daemon("hostd", site.identity("host", "host-1")):
        async with (
            rpc.connect(f"auditd-1@{site.address}", "auditd") as right,
            rpc.connect(name + site.address, peer) as wrong,
        ):
            await ingest_pb2_grpc.IngestServiceStub(right).Append(batch())
            with pytest.raises(errors.Unavailable, match="TLS with"):
                await ingest_pb2_grpc.IngestServiceStub(wrong).Append(batch())


def test_a_revoked_host_is_refused_even_on_the_connection_that_it_has(site):
    identity = site.identity("host", "retired")
    with site.channel(identity / "hostd.pem") as channel:
        assert status_of(channel) == "OK"
        site.authority.revoke("host", "retired")
        site.authority.renew(site.auditd.identity, trust_only=True)
        eventually(lambda: status_of(channel) == "UNAUTHENTICATED")
    with pytest.raises(DeployError, match="revoked"):
        site.authority.renew(identity)
    shutil.rmtree(identity)


def test_an_expired_certificate_is_refused_even_on_the_connection_that_it_has(site):
    identity = site.directory / "expiring" / "identity"
    site.authority.issue("host", "expiring", identity, days=3 * PATIENCE / 86_400)
    with site.channel(identity / "hostd.pem") as channel:
        assert status_of(channel) == "OK"
        eventually(lambda: status_of(channel) == "UNAUTHENTICATED")
    time.sleep(1)  # A handshake compares whole seconds.
    with site.channel(identity / "hostd.pem") as channel:
        assert status_of(channel) == "UNAVAILABLE"
    site.authority.renew(identity)
    with site.channel(identity / "hostd.pem") as channel:
        assert status_of(channel) == "OK"


async def test_the_authority_is_rotated_under_running_daemons(site, monkeypatch, tmp_path):
    monkeypatch.setattr(membership, "RELOAD_SECONDS", 0)
    identity = site.identity("host", "rotating")
    shutil.copy(identity / "hostd.pem", old := tmp_path / "old.pem")
    everyone = list(site.directory.glob("*/identity"))
    with as_daemon("hostd", identity):
        async with rpc.connect(site.address, "auditd") as channel:
            stub = ingest_pb2_grpc.IngestServiceStub(channel)
            site.authority.begin_rotation()
            with pytest.raises(DeployError, match="rotating"):
                site.authority.finish_rotation()
            for trust_only in (True, False):
                for directory in everyone:
                    site.authority.renew(directory, trust_only=trust_only)
                await asyncio.sleep(1.1)
                await stub.Append(batch())
            site.authority.finish_rotation()
            for directory in everyone:
                site.authority.renew(directory, trust_only=True)
            await asyncio.sleep(1.1)
            await stub.Append(batch())
    with site.channel(old) as stale:
        assert status_of(stale) == "UNAVAILABLE"


def test_a_server_is_handed_its_certificate_again_only_when_that_has_changed(site, monkeypatch):
    monkeypatch.setattr(membership, "RELOAD_SECONDS", 0)
    monkeypatch.setattr(grpc, "dynamic_ssl_server_credentials", lambda first, fetch, mutual: fetch)
    identity = site.identity("host", "renewing")
    with as_daemon("hostd", identity):
        fetch = fleet.current().server_credentials()
        assert fetch() is None
        site.authority.renew(identity)
        assert isinstance(fetch(), grpc.ServerCertificateConfiguration)
        assert fetch() is None


@pytest.mark.parametrize("connections", [400, pytest.param(20_000, marks=pytest.mark.soak)])
def test_a_daemon_outlives_callers_that_connect_together_while_it_is_renewed(site, connections):
    pem, pid = site.identity("host", "host-1") / "hostd.pem", site.auditd.pid("auditd")

    def connect(number):
        if number % 100 == 50:
            site.authority.renew(site.auditd.identity)
        with site.channel(pem) as channel:
            answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60)
        assert answer.status == answer.SERVING

    with ThreadPoolExecutor(16) as callers:
        list(callers.map(connect, range(connections)))
    assert site.auditd.pid("auditd") == pid


def test_a_daemon_that_crashes_says_so_in_its_log(site):
    os.kill(site.auditd.pid("auditd"), signal.SIGSEGV)
    eventually(lambda: site.auditd.pid("auditd") is None, "auditd to die")
    explanation = site.auditd.daemon("auditd").log.read_text()
    site.auditd.start("auditd")
    assert "Segmentation fault" in explanation


def test_a_daemon_will_not_start_with_a_wrong_identity_and_survives_being_given_one(site, monkeypatch):
    monkeypatch.setattr(membership, "RELOAD_SECONDS", 0)
    identity = site.identity("host", "mixed-up")
    with as_daemon("hostd", identity):
        working = fleet.current().material
        shutil.copy(identity / "netd.pem", identity / "hostd.pem")
        assert fleet.current().material == working
    with pytest.raises(ConfigError, match="issued to netd/mixed-up"), as_daemon("hostd", identity):
        pass
    site.authority.revoke("host", "mixed-up")
    shutil.rmtree(identity)


def test_the_commands_issue_show_and_revoke(tmp_path):
    def certs(*arguments):
        command = [sys.executable, "-m", "stockade", "certs", *arguments]
        return subprocess.run(
            command,
            cwd=tmp_path,
            env=os.environ | {"STOCKADE_AUTHORITY": "ca"},
            capture_output=True,
            text=True,
        )

    assert certs("init", "ca").returncode == 0
    issued = json.loads(certs("issue", "host", "host-1", "--out", "h", "--json").stdout)
    assert [(each["service"], each["status"]) for each in issued] == [
        (s, "valid") for s in ("hostd", "netd", "snapshotd")
    ]
    assert (tmp_path / "h/hostd.pem").stat().st_mode & 0o777 == 0o600
    assert "already holds the identity of host-1" in certs("issue", "host", "host-2", "--out", "h").stderr
    certs("revoke", "host", "host-1")
    certs("renew", "h", "--trust-only")
    shown = certs("show", "h")
    assert shown.returncode == 1 and "revoked" in shown.stdout
