"""Relays the UDP that a policy allows, one pair of sockets for each flow."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path

from stockade_netd.lease import Connection, Lease
from stockade_netd.sockets import hub_socket, readable
from stockade_services.egress_rules import Target

_IP_ORIGDSTADDR = 20
_IDLE_SECONDS = 30
_LOOKUP_IDLE_SECONDS = 3
"""Each query to another name server is a flow, and would soon use up the sandbox's connections."""
_MAX_DATAGRAM = 65535

Endpoint = tuple[str, int]


class DatagramRelay:
    def __init__(self, hub: Path) -> None:
        self._hub = hub
        self._flows: dict[tuple[Endpoint, Endpoint], socket.socket] = {}

    async def serve(self, listener: socket.socket, lease_at: Callable[[str], Lease | None]) -> None:
        """Takes each flow's first datagrams. The kernel hands later ones to the flow's own socket."""
        listener.setsockopt(socket.SOL_IP, _IP_ORIGDSTADDR, 1)
        while True:
            await readable(listener)
            with suppress(OSError):
                data, ancillary, _, source = listener.recvmsg(_MAX_DATAGRAM, socket.CMSG_SPACE(16))
                if ancillary and (lease := lease_at(source[0])):
                    original = ancillary[0][2]
                    dialled = (socket.inet_ntoa(original[4:8]), int.from_bytes(original[2:4]))
                    upstream = self._flows.get((source, dialled)) or self._open(lease, source, dialled)
                    if upstream and lease.sending.admits(len(data)):
                        upstream.send(data)

    def _open(self, lease: Lease, source: Endpoint, dialled: Endpoint) -> socket.socket | None:
        target = lease.named(Target(None, IPv4Address(dialled[0]), dialled[1], "udp"))
        decision = lease.decide(target)
        if not decision.allowed:
            lease.note(target, decision)
            return None
        upstream = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        task = lease.open(target, partial(self._relay, lease, source, dialled, upstream))
        if task is None:
            upstream.close()
            return None
        self._flows[source, dialled] = upstream
        lease.connections[task].target = target
        task.add_done_callback(lambda _: self._flows.pop((source, dialled)).close())
        lease.note(target, decision)
        upstream.connect(dialled)
        return upstream

    async def _relay(
        self, lease: Lease, source: Endpoint, dialled: Endpoint, upstream: socket.socket, _: Connection
    ) -> None:
        with suppress(OSError), hub_socket(self._hub, socket.SOCK_DGRAM, dialled) as guest:
            guest.connect(source)
            routes = [(guest, upstream, lease.sending), (upstream, guest, lease.receiving)]
            while True:
                async with asyncio.timeout(_LOOKUP_IDLE_SECONDS if dialled[1] == 53 else _IDLE_SECONDS):
                    await readable(guest, upstream)
                for origin, sink, throttle in routes:
                    with suppress(BlockingIOError):
                        data = origin.recv(_MAX_DATAGRAM)
                        if throttle.admits(len(data)):
                            sink.send(data)
