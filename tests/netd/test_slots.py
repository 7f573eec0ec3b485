import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from stockade_protos.net.v1 import net_pb2
from stockade_services import guest_network as net
from tests.netd.bench import Bench, Guest, nft, policy, until


def host_network():
    commands = (
        ["ip", "-4", "-o", "address"],
        ["ip", "-4", "route", "show", "table", "all"],
        ["nft", "list", "ruleset"],
    )
    return [subprocess.check_output(c) for c in commands], Path("/proc/sys/net/ipv4/ip_forward").read_text()


def test_a_slot_without_a_policy_refuses_everything_at_the_first_packet(plug, internet):
    site = internet.serve("plain.good.test")
    guest = plug()
    assert guest.slot.egress_policy == "deny-all"
    assert guest.resolve(site.name) is None
    assert guest.is_refused(site.address, 80)
    assert guest.is_refused(site.address, 123, socket.SOCK_DGRAM)
    assert guest.is_refused(net.GATEWAY_ADDRESS, 22)
    event = guest.record("egress.denied", destination=site.address, port=80, rule="deny-all")
    assert (event["host"], event["retention"]["class"]) == ("host_1", "egress")
    assert site.name not in internet.queries and not site.requests


def test_a_lease_is_idempotent_even_when_asked_for_many_times_at_once(bench):
    request = net_pb2.LeaseRequest(sandbox_id="twice")
    with ThreadPoolExecutor(6) as threads:
        paths = {reply.slot.namespace_path for reply in threads.map(bench.netd.Lease, [request] * 6)}
    assert len(paths) == 1
    release = net_pb2.ReleaseRequest(sandbox_id="twice")
    assert bench.netd.Release(release).HasField("counters")
    assert not bench.netd.Release(release).HasField("counters")
    assert not Path(paths.pop()).exists()


@pytest.mark.parametrize(
    "request_",
    [
        net_pb2.LeaseRequest(sandbox_id="../escape"),
        net_pb2.LeaseRequest(sandbox_id=""),
        net_pb2.LeaseRequest(sandbox_id="ok", policy=policy("allow-list", "a.test }; flush ruleset")),
        net_pb2.LeaseRequest(sandbox_id="ok", policy=policy("open", private_ranges=["ten"])),
    ],
)
def test_a_bad_request_is_refused_and_takes_no_slot(bench, request_):
    with pytest.raises(grpc.RpcError) as refusal:
        bench.netd.Lease(request_)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert not bench.leases().slots


def test_an_unprivileged_vmm_can_attach_to_a_tap_that_it_was_given(bench):
    slot = bench.netd.Lease(net_pb2.LeaseRequest(sandbox_id="unprivileged")).slot
    script = (
        "import fcntl, os, struct; tun = os.open('/dev/net/tun', os.O_RDWR); os.setuid(65534);"
        f"fcntl.ioctl(tun, 0x400454CA, struct.pack('16sH22x', b'{slot.tap_name}', 0x5002))"
    )
    try:
        net.give_tap(slot.namespace_path, 65534)
        subprocess.run(["nsenter", f"--net={slot.namespace_path}", sys.executable, "-c", script], check=True)
    finally:
        bench.netd.Release(net_pb2.ReleaseRequest(sandbox_id="unprivileged"))


def test_cycles_leave_nothing_behind_and_never_reuse_a_namespace(bench):
    def census():
        until(lambda: bench.leases().ready == 2)
        with net.entered(bench.home.run / "netns/hub"):
            links = socket.if_nameindex()
        descriptors = Path(f"/proc/{bench.processes['netd'].pid}/fd").iterdir()
        return len(links), len(list(bench.home.run.glob("*/*"))), len(list(descriptors))

    (links, files, descriptors), paths = census(), set()
    for number in range(20):
        request = net_pb2.LeaseRequest(sandbox_id=f"cycle{number}")
        paths.add(bench.netd.Lease(request).slot.namespace_path)
        bench.netd.Release(net_pb2.ReleaseRequest(sandbox_id=request.sandbox_id))
    assert len(paths) == 20
    until(lambda: census()[:2] == (links, files))
    assert census()[2] < descriptors + 20  # A worker thread may have started; one leak a cycle would show.


def test_with_netd_down_nothing_opens_and_its_successor_adopts_the_lease(bench, plug, internet):
    site, other = internet.serve("kept.good.test"), internet.serve("kept.other.test")
    guest, tampered = plug(policy("allow-list", site.name)), plug()
    guest.connect(site.name, 80).close()
    bench.kill()
    try:
        nft(tampered.slot.namespace_path, "insert rule inet stockade screen accept")
        assert guest.is_refused(other.address, 80) and guest.is_refused(site.address, 80)
        assert guest.is_refused(net.RESOLVER_ADDRESS, 53, socket.SOCK_DGRAM)
        assert tampered.is_refused(other.address, 80)
    finally:
        bench.start()
    assert {slot.sandbox_id for slot in bench.leases().slots} == {guest.id, tampered.id}
    connection = guest.connect(site.name, 80)
    connection.sendall(b"GET / HTTP/1.1\r\nHost: kept.good.test\r\n\r\n")
    assert connection.recv(12) == b"HTTP/1.1 200"
    assert guest.is_refused(other.address, 80)
    until(lambda: tampered.events("firewall.repaired"))
    assert not guest.events("firewall.repaired")
    until(lambda: len(os.listdir(bench.home.run / "netns")) == 1 + 2 + 2)  # The hub, the leases, the pool.


@pytest.mark.parametrize("change", ["delete table inet stockade", "insert rule inet stockade screen accept"])
def test_a_changed_firewall_is_repaired_and_recorded(plug, internet, change):
    site = internet.serve("drift.good.test")
    guest = plug(policy("allow-list", site.name))
    guest.resolve(site.name)
    rules = nft(guest.slot.namespace_path, "list", "ruleset")
    nft(guest.slot.namespace_path, change)
    [alert] = until(lambda: guest.events("alert.raised"))
    assert alert["outcome"]["reason"] == "firewall_drift"
    assert nft(guest.slot.namespace_path, "list", "ruleset") == rules


def test_a_changed_hub_is_repaired_and_recorded(bench):
    hub = bench.home.run / "netns/hub"
    rules = nft(hub, "list", "ruleset")
    nft(hub, "flush chain inet stockade intercept")
    until(lambda: any(event["resource"]["type"] == "firewall" for event in bench.events(caller=None)))
    assert nft(hub, "list", "ruleset") == rules


def test_a_second_home_runs_beside_the_first_and_its_teardown_leaves_nothing(plug, internet, tmp_path):
    site = internet.serve("homes.good.test")
    first, before = plug(policy("allow-list", site.name)), host_network()
    second = Bench(tmp_path, pool_size=1, subnet="198.18.0.0/30")
    try:
        second.start()
        until(lambda: second.leases().ready)
        guest = Guest(second)
        assert guest.resolve(site.name) is None and first.resolve(site.name) == site.address
        with pytest.raises(grpc.RpcError, match="All 1 network slots"):
            second.netd.Lease(net_pb2.LeaseRequest(sandbox_id="toomany"))
        assert host_network() == before
        guest.unplug()
    finally:
        second.close()
    assert os.listdir(second.home.run) == ["sockets"]
    assert str(second.home.run) not in Path("/proc/self/mountinfo").read_text()
    shutil.rmtree(second.home.run)
    assert first.resolve(site.name) == site.address


def test_egress_works_beside_a_host_firewall_that_drops_input_and_forwarding(plug, internet):
    site = internet.serve("beside.good.test")
    own = "/proc/self/ns/net"
    nft(
        own,
        """table inet strict_host {
            chain forward { type filter hook forward priority 0; policy drop; }
            chain input {
                type filter hook input priority 0; policy drop; iif lo accept; ct state established accept;
            }
        }""",
    )
    try:
        connection = plug(policy("allow-list", site.name)).connect(site.name, 80)
        connection.sendall(b"GET / HTTP/1.1\r\nHost: beside.good.test\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 200"
    finally:
        nft(own, "delete table inet strict_host")
