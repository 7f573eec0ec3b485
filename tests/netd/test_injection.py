import ssl

import pytest

from stockade_protos.net.v1.policy_pb2 import Credential
from tests.harness.internet import Authority
from tests.netd.bench import exchange, policy, secured

VALUE = "Bearer not-a-real-token"


@pytest.fixture(scope="module")
def org(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("org"))


def injecting(org, host, value=VALUE):
    certificate, key = org.issue(host)
    credential = Credential(
        name="api",
        host=host,
        port=443,
        header="Authorization",
        value=value,
        certificate_pem=certificate,
        private_key_pem=key,
    )
    return policy("allow-list", "*.good.test", credentials=[credential])


def test_every_request_gets_the_header_in_place_of_the_guests_own(bench, plug, internet, org):
    site = internet.serve("inject.good.test", tls=True)
    guest = plug(injecting(org, site.name))
    with secured(guest.connect(site.name, 443), site.name, org) as connection:
        assert exchange(connection, site.name)[0] == 200
        assert exchange(connection, site.name, "POST", body=b"x" * 100_000, authorization="mine")[0] == 200
    assert [request.headers.get_all("Authorization") for request in site.requests] == [[VALUE]] * 2
    guest.record("egress.allowed", destination=site.name, secrets=["api"])
    assert VALUE not in str(bench.events())


def test_other_hosts_keep_their_own_tls_and_plain_http_gets_nothing(plug, internet, org):
    plain, other = internet.serve("inject.good.test"), internet.serve("untouched.good.test", tls=True)
    guest = plug(injecting(org, plain.name))
    assert exchange(guest.connect(plain.name, 80), plain.name)[0] == 200
    with secured(guest.connect(other.name, 443), other.name, internet.authority) as connection:
        assert exchange(connection, other.name)[0] == 200
    assert [request.headers["Authorization"] for request in plain.requests + other.requests] == [None, None]


@pytest.mark.parametrize(
    ("host", "method", "rule"),
    [
        ("untouched.good.test", "GET", "injection:other-host"),
        ("inject.good.test", "TRACE", "injection:method"),
    ],
)
def test_a_request_that_could_lead_the_header_astray_is_denied(plug, internet, org, host, method, rule):
    site = internet.serve("inject.good.test", tls=True)
    guest = plug(injecting(org, site.name))
    with secured(guest.connect(site.name, 443), site.name, org) as connection:
        assert exchange(connection, host, method)[0] == 403
    assert not site.requests
    guest.record("egress.denied", rule=rule)


def test_an_upstream_with_an_untrusted_certificate_gets_nothing(plug, internet, org):
    site = internet.serve("impostor.good.test", tls=True, authority=org)
    guest = plug(injecting(org, site.name))
    with secured(guest.connect(site.name, 443), site.name, org) as connection:
        status, body = exchange(connection, site.name)
    assert status == 502 and b"not trusted" in body and not site.requests
    guest.record("egress.denied", rule="injection:upstream-certificate")


def test_withdrawing_a_credential_cuts_the_connections_that_used_it(plug, internet, org):
    site = internet.serve("inject.good.test", tls=True)
    guest = plug(injecting(org, site.name))
    with secured(guest.connect(site.name, 443), site.name, org) as connection:
        assert exchange(connection, site.name)[0] == 200
        assert guest.set_policy(injecting(org, site.name)) == 0
        assert guest.set_policy(policy("allow-list", site.name)) == 1
        with pytest.raises((ConnectionError, ssl.SSLError)):
            exchange(connection, site.name)
    assert len(site.requests) == 1
