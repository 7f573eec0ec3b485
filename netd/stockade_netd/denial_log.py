"""Hears of the packets that a slot's firewall refused, through the kernel's NFLOG."""

import asyncio
import errno
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

from stockade_netd import netfilter, netlink
from stockade_netd.rulesets import LOG_GROUP

_PACKET, _CONFIGURE = 4 << 8, (4 << 8) | 1
_PAYLOAD, _PREFIX, _SEQUENCE = 9, 10, 12
_SETTINGS = {
    1: b"\x01",  # Bind to the group,
    2: struct.pack("!IBx", 80, 2),  # copy the first 80 bytes of each packet,
    5: struct.pack("!I", 1),  # send each at once,
    6: struct.pack("!H", 1),  # and number them.
}
_PROTOCOLS = {socket.IPPROTO_TCP: "tcp", socket.IPPROTO_UDP: "udp", socket.IPPROTO_ICMP: "icmp"}
_BATCH = 256
_REST_SECONDS = 0.1


@dataclass(frozen=True)
class Packet:
    address: IPv4Address | IPv6Address
    protocol: str
    port: int | None


def parse_packet(data: bytes) -> Packet | None:
    address: IPv4Address | IPv6Address
    if len(data) >= 20 and data[0] >> 4 == 4:
        address, number, start = IPv4Address(data[16:20]), data[9], (data[0] & 15) * 4
    elif len(data) >= 40 and data[0] >> 4 == 6:
        address, number, start = IPv6Address(data[24:40]), data[6], 40
    else:
        return None
    protocol = _PROTOCOLS.get(number, "other")
    has_port = protocol in ("tcp", "udp") and len(data) >= start + 4
    return Packet(address, protocol, int.from_bytes(data[start + 2 : start + 4]) if has_port else None)


class DenialLog:
    def __init__(
        self, namespace: Path, refused: Callable[[str, Packet], None], missed: Callable[[int], None]
    ) -> None:
        self._refused = refused
        self._missed = missed
        self._expected = 0
        self._loop = asyncio.get_running_loop()
        self._rest: asyncio.TimerHandle | None = None
        self._channel = netfilter.open_socket(namespace)
        try:
            netfilter.request(self._channel, _CONFIGURE, LOG_GROUP, _SETTINGS)
        except OSError:
            self._channel.close()
            raise
        self._channel.setblocking(False)
        self._listen()

    def close(self) -> None:
        if self._rest:
            self._rest.cancel()
        self._loop.remove_reader(self._channel.fileno())
        self.drain()
        self._channel.close()

    def drain(self) -> None:
        for _ in range(_BATCH):
            try:
                data = self._channel.recv(65536)
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ENOBUFS:  # The numbering tells how many were dropped.
                    raise
                continue
            for kind, payload in netlink.messages(data):
                if kind == _PACKET:
                    self._take(netfilter.attributes_of(payload))

    def _listen(self) -> None:
        self._loop.add_reader(self._channel.fileno(), self._read)

    def _read(self) -> None:
        # Resting after each batch bounds the time that a flood can take from other guests.
        self._loop.remove_reader(self._channel.fileno())
        self._rest = self._loop.call_later(_REST_SECONDS, self._listen)
        self.drain()

    def _take(self, attributes: dict[int, bytes]) -> None:
        sequence = int.from_bytes(attributes.get(_SEQUENCE, b""))
        if sequence > self._expected:
            self._missed(sequence - self._expected)
        self._expected = sequence + 1
        if packet := parse_packet(attributes.get(_PAYLOAD, b"")):
            self._refused(attributes.get(_PREFIX, b"").rstrip(b"\0").decode(errors="replace"), packet)
