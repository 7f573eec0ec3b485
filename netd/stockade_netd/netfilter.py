"""The little of nfnetlink that netd speaks itself, on sockets that the event loop can watch."""

import socket
import struct
from pathlib import Path

from stockade_netd import netlink
from stockade_services.guest_network import entered

_NETLINK_NETFILTER = 12
_HEADER = struct.Struct("!BBH")
_GET_GENERATION, _GENERATION_ID = (10 << 8) | 16, 1


def open_socket(namespace: Path) -> socket.socket:
    with entered(namespace):
        return netlink.open_socket(_NETLINK_NETFILTER)


def request(
    channel: socket.socket, kind: int, resource: int, attributes: dict[int, bytes], *, answered: bool = False
) -> dict[int, bytes]:
    """Sends one message, and returns the attributes of its answer if it is a kind that has one."""
    body = _HEADER.pack(socket.AF_UNSPEC, 0, resource) + netlink.packed(attributes)
    return attributes_of(netlink.request(channel, kind, body, answered=answered))


def attributes_of(payload: bytes) -> dict[int, bytes]:
    return netlink.unpacked(payload[_HEADER.size :])


def generation(channel: socket.socket) -> int:
    """A number that the kernel raises with each change to the namespace's tables."""
    return int.from_bytes(request(channel, _GET_GENERATION, 0, {}, answered=True)[_GENERATION_ID])
