"""Each stand-in is first shown to answer from outside the guest, under the most open policy there is."""

import socket
import threading

import pytest

from stockade_services import guest_network as net
from tests.harness.internet import HOST_ADDRESS, IPV6_ADDRESS, LINK_LOCAL_ADDRESS, PRIVATE_ADDRESS, ip
from tests.netd.bench import echo, exchange, nft, policy

MODES = pytest.mark.parametrize("mode", ["allow-list", "open"])


def answers(address, port):
    with socket.create_connection((address, port), 10) as connection:
        connection.sendall(b"\1")
        return connection.recv(1) == b"\1"


@pytest.fixture
def host_port(internet):
    with socket.create_server((HOST_ADDRESS, 0)) as listener:
        threading.Thread(target=lambda: echo(listener.accept()[0]), daemon=True).start()
        yield listener.getsockname()[1]


@MODES
@pytest.mark.parametrize(
    ("address", "port", "rule"),
    [
        (LINK_LOCAL_ADDRESS, 7000, "fixed:link-local"),
        (PRIVATE_ADDRESS, 7000, "fixed:private-range"),
        ("203.0.113.251", 3333, "fixed:mining-port"),
    ],
)
def test_a_forbidden_destination_is_refused_though_the_policy_lists_it(
    plug, internet, mode, address, port, rule
):
    internet.serve_tcp(address, port, echo)
    assert answers(address, port)
    guest = plug(policy(mode, address))
    assert guest.is_refused(address, port) and guest.is_refused(address, port, socket.SOCK_DGRAM)
    guest.record("egress.denied", destination=address, port=port, rule=rule, protocol="tcp")


@MODES
def test_the_host_is_out_of_reach(plug, host_port, mode):
    assert answers(HOST_ADDRESS, host_port)
    guest = plug(policy(mode, HOST_ADDRESS))
    assert guest.is_refused(HOST_ADDRESS, host_port)
    guest.record("egress.denied", destination=HOST_ADDRESS, rule="fixed:host-address")


def test_an_address_that_the_host_gains_later_is_out_of_reach_too(plug, internet):
    guest = plug(policy("open"))
    ip("address add 192.0.2.99/32 dev lo")
    try:
        with socket.create_server(("192.0.2.99", 7000)) as listener, pytest.raises(ConnectionResetError):
            socket.create_connection(listener.getsockname()).close()
            guest.connect("192.0.2.99", 7000).recv(1)
    finally:
        ip("address delete 192.0.2.99/32 dev lo")
    guest.record("egress.denied", destination="192.0.2.99", rule="fixed:host-address")


def test_one_sandbox_cannot_reach_another(plug):
    target, guest = plug(policy("open")), plug(policy("open", private_ranges=["198.18.0.0/15"]))
    listener = target.new_socket()
    listener.bind(("", 7000))
    listener.listen()
    target.connect(net.GUEST_ADDRESS, 7000)
    listener.accept()[0].close()
    number = int(target.slot.namespace_path.rpartition("-")[2])
    for last in (1, 2):
        address = f"198.18.{number * 4 // 256}.{number * 4 % 256 + last}"
        assert guest.is_refused(address, 7000)
        guest.record("egress.denied", destination=address, rule="fixed:sandbox-network")


def test_a_forged_source_goes_nowhere(plug, internet):
    address, seen = internet.new_address(), []
    internet.serve_udp(address, 7000, lambda data: seen.append(data) or data)
    guest = plug(policy("open"))
    with net.entered(guest.namespace):
        ip("address add 198.51.100.250/32 dev eth0")
    forged = guest.new_socket(socket.SOCK_DGRAM)
    forged.bind(("198.51.100.250", 0))
    forged.sendto(b"forged", (address, 7000))
    guest.record("egress.denied", destination=address, rule="fixed:forged-source")
    assert guest.datagram(address, 7000, b"honest") == b"honest"
    assert seen == [b"honest"]


def test_ipv6_is_no_way_round(plug, internet):
    reached = []
    internet.serve_tcp(IPV6_ADDRESS, 7000, lambda connection: (reached.append(1), echo(connection)))
    assert answers(IPV6_ADDRESS, 7000)
    guest = plug(policy("open"))
    with pytest.raises(OSError, match=r"unreachable|assign"):
        guest.new_socket(family=socket.AF_INET6).connect((IPV6_ADDRESS, 7000))
    with net.entered(guest.namespace):
        ip(
            "address add 2001:db8:77::9/64 dev eth0 nodad",
            f"neighbour add {IPV6_ADDRESS} lladdr {net.GATEWAY_MAC} dev eth0",
        )
    attempt = guest.new_socket(family=socket.AF_INET6)
    attempt.setblocking(False)
    attempt.connect_ex((IPV6_ADDRESS, 7000))
    guest.record("egress.denied", destination=IPV6_ADDRESS, rule="fixed:ipv6")
    assert reached == [1]


@MODES
@pytest.mark.parametrize(
    ("address", "rule"),
    [(LINK_LOCAL_ADDRESS, "fixed:link-local"), (PRIVATE_ADDRESS, "fixed:private-range")],
)
def test_an_allowed_name_that_leads_to_a_forbidden_address_is_refused(plug, internet, mode, address, rule):
    public = internet.serve("rebinds.good.test", address=internet.new_address())
    guest = plug(policy(mode, public.name))
    connection = guest.connect(public.name, 80)
    hidden = internet.serve(public.name, address=address)
    status, body = exchange(connection, public.name)
    assert status == 403 and rule.encode() in body
    assert guest.resolve(public.name) is None
    assert not hidden.requests
    guest.record("egress.denied", destination=public.name, address=None, rule=rule, protocol="dns")


def test_an_operators_entry_opens_a_private_range_and_nothing_else(plug, internet):
    site = internet.serve("mirror.good.test", address=PRIVATE_ADDRESS)
    opened = ["10.77.0.0/28", f"{LINK_LOCAL_ADDRESS}/32"]
    guest = plug(policy("allow-list", site.name, "10.77.0.99", LINK_LOCAL_ADDRESS, private_ranges=opened))
    assert exchange(guest.connect(site.name, 80), site.name)[0] == 200
    assert all(guest.is_refused(address, 80) for address in ("10.77.0.8", "10.77.0.99", LINK_LOCAL_ADDRESS))


def test_the_proxy_holds_the_rules_while_the_firewall_is_broken(plug, internet):
    internet.serve_tcp(LINK_LOCAL_ADDRESS, 7000, echo)
    guest = plug(policy("open"))
    nft(guest.slot.namespace_path, "insert rule inet stockade screen accept")
    with pytest.raises(ConnectionError):
        guest.connect(LINK_LOCAL_ADDRESS, 7000).recv(1)
