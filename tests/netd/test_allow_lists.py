import hashlib
import os
import socket
import ssl
import time
from contextlib import suppress

import dns.message
import dns.rcode
import pytest

from stockade_protos.net.v1 import net_pb2, policy_pb2
from stockade_services import guest_network as net
from tests.netd.bench import echo, exchange, policy, secured, until


def test_a_wildcard_follows_a_name_to_its_new_address(plug, internet):
    guest = plug(policy("allow-list", "*.good.test", version=7))
    for address in (internet.new_address(), internet.new_address()):
        site = internet.serve("moving.good.test", tls=True, address=address)
        with secured(guest.connect(site.name, 443), site.name, internet.authority) as connection:
            assert exchange(connection, site.name)[0] == 200
        assert len(site.requests) == 1
    guest.record(
        "egress.allowed", destination=site.name, port=443, rule="allow:*.good.test", policy_version=7
    )


@pytest.mark.parametrize("name", ["unlisted.test", "good.test", "notgood.test", "a.good.test.unlisted.test"])
def test_a_name_that_is_not_listed_is_never_asked_upstream(plug, internet, name):
    internet.address_of(name)
    guest, asked = plug(policy("allow-list", "*.good.test")), len(internet.queries)
    for kind in ("A", "AAAA", "TXT"):
        assert guest.ask(name, kind).rcode() == dns.rcode.NXDOMAIN
    assert internet.queries[asked:] == []
    guest.record("egress.denied", destination=name, protocol="dns", rule="no-entry")


def test_the_resolver_answers_over_tcp_and_survives_junk(plug, internet):
    address, guest = internet.address_of("stream.good.test"), plug(policy("allow-list", "stream.good.test"))
    guest.new_socket(socket.SOCK_DGRAM).sendto(b"\xff" * 40, (net.RESOLVER_ADDRESS, 53))
    query = dns.message.make_query("STREAM.Good.Test.", "A").to_wire()
    connection = guest.connect(net.RESOLVER_ADDRESS, 53)
    connection.sendall(len(query).to_bytes(2) + query)
    assert str(dns.message.from_wire(connection.recv(1000)[2:]).answer[0][0]) == address
    response = guest.ask("stream.good.test", "AAAA")
    assert (response.rcode(), response.answer) == (dns.rcode.NOERROR, [])


def test_other_addresses_ports_and_name_servers_are_refused_at_the_first_packet(plug, internet):
    site, other = internet.serve("ports.good.test", port=8080), internet.serve("direct.other.test")
    guest = plug(policy("allow-list", site.name))
    guest.resolve(site.name)
    assert guest.is_refused(site.address, 8080) and guest.is_refused(other.address, 80)
    assert guest.is_refused("203.0.113.253", 53, socket.SOCK_DGRAM)
    guest.record("egress.denied", destination=site.name, port=8080, rule="no-entry")


def test_another_site_on_an_allowed_address_is_denied_by_its_name(plug, internet):
    site = internet.serve("shared.good.test")
    secure = internet.serve(site.name, tls=True)
    guest = plug(policy("allow-list", site.name))
    status, body = exchange(guest.connect(site.name, 80), "tenant.other.test")
    assert status == 403 and b"tenant.other.test:80" in body and b"no-entry" in body
    assert (
        exchange(guest.connect(site.name, 80), site.name, path="http://tenant.other.test/", Host=site.name)[0]
        == 403
    )
    with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"):
        secured(guest.connect(site.name, 443), "tenant.other.test", internet.authority)
    assert not site.requests and not secure.requests

    kept_alive = guest.connect(site.name, 80)
    assert [exchange(kept_alive, host)[0] for host in (site.name, site.name, "late.other.test")] == [
        200,
        200,
        403,
    ]
    assert len(site.requests) == 2
    guest.record("egress.denied", destination="tenant.other.test", port=443)


def test_the_proxy_goes_where_the_name_leads_and_not_where_the_guest_dialled(plug, internet):
    first, second = internet.serve("first.good.test"), internet.serve("second.good.test")
    guest = plug(policy("allow-list", "*.good.test"))
    assert exchange(guest.connect(first.name, 80), second.name) == (200, b"hello from second.good.test\n")
    assert not first.requests


def test_a_protocol_without_names_works_whichever_side_speaks_first(plug, internet):
    address = internet.address_of("db.good.test")
    internet.serve_tcp(address, 22, lambda connection: (connection.sendall(b"SSH-2.0\r\n"), echo(connection)))
    internet.serve_tcp(address, 5432, echo)
    guest = plug(policy("allow-list", "db.good.test:22", "db.good.test:5432"))
    assert guest.connect("db.good.test", 22).recv(100) == b"SSH-2.0\r\n"
    for pause, words in ((0, b"\0\0\0\x08"), (0.5, b"\0\0\0\x08"), (0, b"PING"), (0, b"GET key\r\n")):
        connection = guest.connect("db.good.test", 5432)
        time.sleep(pause)
        connection.sendall(words)
        assert connection.recv(100) == words


def test_a_late_greeting_is_judged_like_a_prompt_one(plug, internet):
    site = internet.serve("late.good.test", tls=True, port=8443)
    guest = plug(policy("allow-list", "late.good.test:8443"))
    allowed, denied = guest.connect(site.name, 8443), guest.connect(site.name, 8443)
    time.sleep(0.6)
    with secured(allowed, site.name, internet.authority) as connection:
        assert exchange(connection, site.name)[0] == 200
    with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"):
        secured(denied, "tenant.other.test", internet.authority)


def test_a_network_entry_allows_its_ports_and_protocol_only(plug, internet):
    address = internet.new_address()
    internet.serve_tcp(address, 7000, echo)
    internet.serve_udp(address, 123, bytes.upper)
    guest = plug(policy("allow-list", f"{address}:7000-7001", f"{address}:123/udp"))
    connection, data = guest.connect(address, 7000), os.urandom(50_000)
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)
    assert connection.makefile("rb").read() == data
    flow = guest.new_socket(socket.SOCK_DGRAM)
    flow.connect((address, 123))
    for word in (b"one", b"two", b"three"):
        flow.send(word)
        assert flow.recv(100) == word.upper()
    assert guest.is_refused(address, 123) and guest.is_refused(address, 7000, socket.SOCK_DGRAM)


def test_plain_http_carries_large_and_chunked_bodies_and_upgrades(plug, internet):
    site = internet.serve("bodies.good.test", lambda request: (200, {}, request.body))
    guest, data = plug(policy("allow-list", site.name, "bodies.good.test:81")), os.urandom(3 << 20)
    connection = guest.connect(site.name, 80)
    for body in (data, iter([data[:5], data[5:]])):
        answer = exchange(connection, site.name, "POST", body=body)[1]
        assert hashlib.sha256(answer).digest() == hashlib.sha256(data).digest()
    assert exchange(connection, site.name, "HEAD") == (200, b"")

    switch = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n"
    internet.serve_tcp(
        site.address, 81, lambda peer: (peer.recv(1000), peer.sendall(switch + b"hi"), echo(peer))
    )
    connection = guest.connect(site.name, 81)
    connection.sendall(
        b"GET / HTTP/1.1\r\nHost: bodies.good.test:81\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n"
    )
    reader = connection.makefile("rb")
    assert reader.read(len(switch) + 2) == switch + b"hi"
    connection.sendall(b"\0raw")
    assert reader.read(4) == b"\0raw"


def test_a_server_that_is_down_or_breaks_off_is_not_taken_for_a_whole_answer(plug, internet):
    address, guest = internet.address_of("broken.good.test"), plug(policy("allow-list", "broken.good.test"))
    assert exchange(guest.connect("broken.good.test", 80), "broken.good.test")[0] == 502
    half = b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf"
    internet.serve_tcp(address, 80, lambda peer: (peer.recv(1000), peer.sendall(half)))
    with pytest.raises(ConnectionResetError):
        exchange(guest.connect("broken.good.test", 80), "broken.good.test")


def test_a_new_policy_cuts_only_the_connections_that_it_does_not_allow(plug, internet):
    for name in ("stays.good.test", "goes.good.test"):
        internet.serve_tcp(internet.address_of(name), 7000, echo)
    guest = plug(policy("allow-list", "*.good.test:7000"))
    stays, goes = guest.connect("stays.good.test", 7000), guest.connect("goes.good.test", 7000)
    for connection in (stays, goes):
        connection.sendall(b"\1")
        assert connection.recv(1) == b"\1"
    assert guest.set_policy(policy("allow-list", "stays.good.test:7000", version=2)) == 1
    with pytest.raises(ConnectionResetError):
        goes.recv(1)
    stays.sendall(b"\2")
    assert stays.recv(1) == b"\2"
    assert guest.is_refused(internet.names["goes.good.test"], 7000)
    assert not guest.is_refused(internet.names["stays.good.test"], 7000)
    guest.record("egress.denied", destination="goes.good.test", policy_version=2)


def test_observe_allows_and_marks_what_the_entries_would_deny(plug, internet):
    listed, other = internet.serve("listed.good.test"), internet.serve("seen.other.test")
    guest = plug(policy("observe", listed.name))
    for site in (listed, other):
        assert exchange(guest.connect(site.name, 80), site.name)[0] == 200
    guest.record("egress.allowed", destination=other.name, port=80, would_deny=True)
    guest.record("egress.allowed", destination=listed.name, port=80, would_deny=False)


def test_connections_past_the_limit_are_reset_until_one_closes(plug, internet):
    address = internet.new_address()
    internet.serve_tcp(address, 7000, echo)
    guest = plug(policy("allow-list", address, limits=policy_pb2.Limits(connections=3)))

    def working():
        with suppress(ConnectionError):
            connection = guest.connect(address, 7000)
            connection.sendall(b"\1")
            return connection.recv(1) and connection

    held = [working() for _ in range(3)]
    assert all(held) and not working()
    guest.record("egress.denied", rule="limit:connections")
    held[0].close()
    until(working)


def test_bandwidth_is_limited_and_counted(bench, plug, internet):
    site = internet.serve("big.good.test", lambda _: (200, {}, bytes(1 << 20)), tls=True)
    guest = plug(policy("allow-list", site.name, limits=policy_pb2.Limits(bytes_per_second=1 << 20)))
    began = time.monotonic()
    with secured(guest.connect(site.name, 443), site.name, internet.authority) as connection:
        assert len(exchange(connection, site.name)[1]) == 1 << 20
    assert time.monotonic() - began > 0.7  # A quarter of a second's worth may come at once.
    counters = bench.netd.GetCounters(net_pb2.GetCountersRequest()).counters[guest.id]
    assert counters.sent_bytes < 1 << 18 < 1 << 20 < counters.received_bytes


def test_a_flood_of_denials_makes_few_events_whose_counts_add_up(plug):
    guest = plug()
    for number in range(150):
        assert guest.resolve(f"n{number % 50}.flood.test") is None
        assert guest.is_refused("203.0.113.250", 1000 + number)
    guest.close()
    until(lambda: sum(event["details"]["count"] for event in guest.events("egress.denied")) == 300)
    assert len(guest.events("egress.denied")) <= 2 * 20 + 1
