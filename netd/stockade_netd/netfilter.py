"""The little of nfnetlink that netd speaks itself, on sockets that the event loop can watch."""

import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from stockade_services.guest_network import entered

_NETLINK_NETFILTER = 12
_REQUEST, _ACKNOWLEDGE = 1, 4
_ERROR = 2
_HEADER = struct.Struct("=IHHII")
_ATTRIBUTE = struct.Struct("=HH")
_GET_GENERATION, _GENERATION_ID = (10 << 8) | 16, 1


def open_socket(namespace: Path) -> socket.socket:
    with entered(namespace):
        opened = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
    opened.settimeout(5)
    return opened


def request(
    channel: socket.socket, kind: int, resource: int, attributes: dict[int, bytes], *, answered: bool = False
) -> dict[int, bytes]:
    """Sends one message, and returns the attributes of its answer if it is a kind that has one."""
    body = struct.pack("!BBH", socket.AF_UNSPEC, 0, resource)
    for number, value in attributes.items():
        body += _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), number) + value + bytes(-len(value) % 4)
    flags = _REQUEST if answered else _REQUEST | _ACKNOWLEDGE
    channel.send(_HEADER.pack(_HEADER.size + len(body), kind, flags, 0, 0) + body)
    while True:
        for received, payload in messages(channel.recv(65536)):
            if received == _ERROR:
                if code := -struct.unpack_from("=i", payload)[0]:
                    raise OSError(code, "netfilter refused a request")
                return {}
            if answered:
                return attributes_of(payload)


def messages(data: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset + _HEADER.size <= len(data):
        length, kind, *_ = _HEADER.unpack_from(data, offset)
        yield kind, data[offset + _HEADER.size : offset + length]
        offset += max(length, _HEADER.size) + -length % 4


def attributes_of(payload: bytes) -> dict[int, bytes]:
    found, offset = {}, 4
    while offset + _ATTRIBUTE.size <= len(payload):
        length, number = _ATTRIBUTE.unpack_from(payload, offset)
        found[number & 0x3FFF] = payload[offset + _ATTRIBUTE.size : offset + length]
        offset += max(length, _ATTRIBUTE.size) + -length % 4
    return found


def generation(channel: socket.socket) -> int:
    """A number that the kernel raises with each change to the namespace's tables."""
    return int.from_bytes(request(channel, _GET_GENERATION, 0, {}, answered=True)[_GENERATION_ID])
