"""A real netd and auditd, with a bare network stack on each tap in place of a whole guest."""

import fcntl
import http.client
import json
import os
import select
import socket
import ssl
import struct
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress

import dns.message
import dns.rcode
import grpc

from stockade_protos.audit.v1 import log_pb2, log_pb2_grpc
from stockade_protos.common.v1.common_pb2 import Caller, Tenant
from stockade_protos.net.v1 import net_pb2, net_pb2_grpc, policy_pb2
from stockade_services import guest_network as net
from stockade_services.home import Home
from stockade_services.ids import new_id
from tests.harness.internet import Namespace, ip

CALLER = Caller(tenant=Tenant(org_id="org_netd", org_slug="netd"))
PATIENCE = 10
"""A socket's timeout. A denial that hangs shows as TimeoutError, which no test accepts as a refusal."""


def policy(mode="allow-list", *allow, version=1, **fields):
    return policy_pb2.EgressPolicy(
        label=f"{mode}:test@{version}",
        name="test",
        version=version,
        mode="EGRESS_MODE_" + mode.upper().replace("-", "_"),
        allow=[policy_pb2.AllowEntry(destination=entry) for entry in allow],
        **fields,
    )


def until(find, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return found


class Bench:
    def __init__(self, path, **settings):
        self.home = Home.resolve(path)
        self._environment = {"STOCKADE_HOME": str(path)} | {
            f"STOCKADE_NETD_{name.upper()}": str(value) for name, value in settings.items()
        }
        self.processes = {}
        quick = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 100)]
        self._channels = {s: grpc.insecure_channel(self.home.address(s), quick) for s in ("netd", "auditd")}
        self.netd = net_pb2_grpc.NetServiceStub(self._channels["netd"])
        self._log = log_pb2_grpc.LogServiceStub(self._channels["auditd"])

    def start(self, service="netd"):
        command = [sys.executable, "-m", f"stockade_{service}"]
        self.processes[service] = subprocess.Popen(command, env=os.environ | self._environment)
        if service == "netd":
            self.netd.ListLeases(net_pb2.ListLeasesRequest(), wait_for_ready=True, timeout=60)

    def kill(self, service="netd"):
        self.processes[service].kill()
        self.processes.pop(service).wait()

    def close(self):
        for service in sorted(self.processes, reverse=True):
            self.processes[service].terminate()
            assert self.processes.pop(service).wait(30) == 0
        teardown = [sys.executable, "-m", "stockade_netd", "--teardown"]
        subprocess.run(teardown, env=os.environ | self._environment, check=True)
        for channel in self._channels.values():
            channel.close()

    def leases(self):
        return self.netd.ListLeases(net_pb2.ListLeasesRequest())

    def events(self, caller=CALLER):
        replies = self._log.ListEvents(
            log_pb2.ListEventsRequest(caller=caller), wait_for_ready=True, timeout=60
        )
        return [json.loads(line) for reply in replies for line in reply.lines.splitlines()]


class Guest:
    """Holds a lease, and copies frames between the slot's tap and one in a namespace of its own."""

    def __init__(self, bench, egress=None):
        self.id = new_id("sbx")
        self._bench = bench
        self._undo = ExitStack()
        request = net_pb2.LeaseRequest(caller=CALLER, sandbox_id=self.id, policy=egress, host_id="host_1")
        self.slot = bench.netd.Lease(request).slot
        self.namespace = self._undo.enter_context(Namespace()).path
        with net.entered(self.namespace):
            inner = os.open("/dev/net/tun", os.O_RDWR)
            fcntl.ioctl(inner, 0x400454CA, struct.pack("16sH22x", b"eth0", 0x5002))
            ip(
                "link set lo up",
                f"link set eth0 address {net.GUEST_MAC} up",
                f"address add {net.GUEST_ADDRESS}/{net.PREFIX_LENGTH} dev eth0",
                f"route add default via {net.GATEWAY_ADDRESS}",
            )
        outer, (stopped, stop) = net.open_tap(self.slot.namespace_path), os.pipe()
        cable = threading.Thread(target=_copy_frames, args=(inner, outer, stopped), daemon=True)
        cable.start()
        self._undo.callback(cable.join)
        self._undo.callback(os.close, stop)

    def unplug(self):
        self._undo.close()

    def close(self):
        self.unplug()
        return self._bench.netd.Release(net_pb2.ReleaseRequest(sandbox_id=self.id))

    def set_policy(self, egress):
        request = net_pb2.SetPolicyRequest(caller=CALLER, sandbox_id=self.id, policy=egress)
        return self._bench.netd.SetPolicy(request).connections_cut

    def new_socket(self, kind=socket.SOCK_STREAM, family=socket.AF_INET):
        with net.entered(self.namespace):
            made = self._undo.enter_context(socket.socket(family, kind))
        made.settimeout(PATIENCE)
        return made

    def ask(self, name, kind="A"):
        return dns.message.from_wire(
            self.datagram(net.RESOLVER_ADDRESS, 53, dns.message.make_query(name, kind).to_wire())
        )

    def resolve(self, name):
        """The address, or None if the resolver says that there is no such name."""
        response = self.ask(name)
        return None if response.rcode() == dns.rcode.NXDOMAIN else str(response.answer[0][0])

    def datagram(self, address, port, data):
        with self.new_socket(socket.SOCK_DGRAM) as flow:
            flow.connect((address, port))
            flow.send(data)
            return flow.recv(65535)

    def connect(self, host, port):
        connection = self.new_socket()
        connection.connect((host if host[0].isdigit() else self.resolve(host), port))
        return connection

    def is_refused(self, address, port, kind=socket.SOCK_STREAM):
        """Whether the very first packet is answered with a refusal."""
        try:
            self.connect(address, port) if kind == socket.SOCK_STREAM else self.datagram(address, port, b"?")
        except TimeoutError:
            raise
        except OSError:
            return True
        return False

    def events(self, name):
        found = self._bench.events()
        return [event for event in found if event["resource"]["id"] == self.id and event["event"] == name]

    def record(self, name, **details):
        """Waits for an event with these details."""
        return until(lambda: [e for e in self.events(name) if details.items() <= e["details"].items()])[0]


def _copy_frames(inner, outer, stopped):
    with suppress(OSError):
        while stopped not in (ready := select.select([inner, outer, stopped], [], [])[0]):
            for source in ready:
                os.write(outer if source == inner else inner, os.read(source, 65600))
    for descriptor in (inner, outer, stopped):
        os.close(descriptor)


def secured(connection, name, authority):
    context = ssl.create_default_context(cadata=authority.pem.decode())
    return context.wrap_socket(connection, server_hostname=name)


def exchange(connection, host, method="GET", path="/", body=None, **headers):
    """One request on an open connection, which stays open if the other side lets it."""
    client = http.client.HTTPConnection(host)
    client.sock = connection
    client.request(method, path, body, headers)
    response = client.getresponse()
    return response.status, response.read()


def echo(connection):
    while data := connection.recv(65536):
        connection.sendall(data)


def nft(namespace, *arguments):
    with net.entered(namespace):
        return subprocess.run(["nft", *arguments], check=True, capture_output=True, text=True).stdout
