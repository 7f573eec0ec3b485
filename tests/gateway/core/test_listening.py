"""A gateway by itself."""

import ipaddress
import json
import os
import shutil
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import grpc
import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from stockade_protos.gateway.v1 import sandbox_pb2, sandbox_pb2_grpc
from stockade_services.home import Home
from tests.harness import sealed_network
from tests.harness.programs import eventually, running

COMMAND = [sys.executable, "-m", "stockade_gateway"]


def _environment(home, **settings):
    named = {f"STOCKADE_GATEWAY_{name}": str(value) for name, value in {"PORT": 0, **settings}.items()}
    return {**os.environ, "STOCKADE_HOME": str(home), **named}


def self_signed(directory):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=gateway")
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    pem = serialization.Encoding.PEM
    (directory / "cert.pem").write_bytes(
        builder.add_extension(names, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    (directory / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return directory / "cert.pem", directory / "key.pem"


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """`(endpoints, HTTP client with a key, certificate)` of a gateway on TLS that has no peer."""
    sealed_network.require()
    home = tmp_path_factory.mktemp("gateway")
    cert, key = self_signed(home)
    with running(
        COMMAND, home / "log", env=_environment(home, TLS__CERT=cert, TLS__KEY=key, REQUESTS_PER_SECOND=1)
    ):
        eventually((home / "endpoints.json").exists, "the gateway")
        assert (home / "credentials.json").stat().st_mode & 0o077 == 0
        endpoints, credentials = (
            json.loads((home / f"{name}.json").read_text()) for name in ("endpoints", "credentials")
        )
        headers = {"Authorization": f"Bearer {credentials['api_key']}"}
        trust = ssl.create_default_context(cafile=cert)
        with httpx.Client(
            base_url=endpoints["url"], verify=trust, headers=headers, timeout=60, trust_env=False
        ) as client:
            yield endpoints, client, cert
    shutil.rmtree(Home.resolve(home).run)


def test_off_loopback_it_will_not_start_without_tls(tmp_path):
    sealed_network.require()
    ended = subprocess.run(
        COMMAND, env=_environment(tmp_path, BIND="0.0.0.0"), capture_output=True, text=True, timeout=120
    )
    assert ended.returncode != 0 and "without TLS" in ended.stderr


def test_both_faces_speak_tls_and_nothing_else(alone):
    endpoints, client, cert = alone
    assert endpoints["url"].startswith("https://") and client.get("/v1/sandboxes").json() == []
    with pytest.raises(httpx.TransportError):
        httpx.get(endpoints["url"].replace("https", "http") + "/healthz", trust_env=False)

    def listed(channel):
        with channel:
            metadata = [("authorization", client.headers["Authorization"])]
            stub = sandbox_pb2_grpc.SandboxServiceStub(channel)
            return list(
                stub.ListSandboxes(
                    sandbox_pb2.ListSandboxesRequest(), metadata=metadata, timeout=60
                ).sandboxes
            )

    direct = [("grpc.enable_http_proxy", 0)]
    assert (
        listed(
            grpc.secure_channel(endpoints["grpc"], grpc.ssl_channel_credentials(cert.read_bytes()), direct)
        )
        == []
    )
    with pytest.raises(grpc.RpcError):
        listed(grpc.insecure_channel(endpoints["grpc"], direct))


def test_without_a_host_it_is_alive_but_not_ready(alone):
    _, client, _ = alone
    assert client.get("/healthz").status_code == 200
    reply = client.get("/readyz")
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")


def test_a_key_over_its_rate_is_told_when_to_return(alone):
    _, client, _ = alone
    refused = next(reply for _ in range(200) if (reply := client.get("/v1/me")).status_code != 200)
    assert (refused.status_code, refused.json()["code"], refused.headers["Retry-After"]) == (
        429,
        "rate_limited",
        "1",
    )
    eventually(lambda: client.get("/v1/me").is_success, "the key to be served again")
