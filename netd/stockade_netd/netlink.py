"""Netlink's framing. A general library would take most of the time that making a slot costs."""

import os
import socket
import struct
from collections.abc import Iterator

_REQUEST, _ACKNOWLEDGE = 1, 4
_ERROR = 2
_HEADER = struct.Struct("=IHHII")
_ATTRIBUTE = struct.Struct("=HH")


def open_socket(protocol: int) -> socket.socket:
    """In the calling thread's namespace."""
    opened = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
    opened.settimeout(5)
    return opened


def request(
    channel: socket.socket, kind: int, body: bytes, flags: int = 0, *, answered: bool = False
) -> bytes:
    """Sends one message, and returns its answer if it is a kind that has one."""
    flags |= _REQUEST if answered else _REQUEST | _ACKNOWLEDGE
    channel.send(_HEADER.pack(_HEADER.size + len(body), kind, flags, 0, 0) + body)
    while True:
        for received, payload in messages(channel.recv(65536)):
            if received == _ERROR:
                if code := -struct.unpack_from("=i", payload)[0]:
                    raise OSError(code, f"the kernel refused netlink request {kind}: {os.strerror(code)}")
                return b""
            if answered:
                return payload


def messages(data: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset + _HEADER.size <= len(data):
        length, kind, *_ = _HEADER.unpack_from(data, offset)
        yield kind, data[offset + _HEADER.size : offset + length]
        offset += max(length, _HEADER.size) + -length % 4


def packed(attributes: dict[int, bytes]) -> bytes:
    return b"".join(
        _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), number) + value + bytes(-len(value) % 4)
        for number, value in attributes.items()
    )


def unpacked(data: bytes) -> dict[int, bytes]:
    found, offset = {}, 0
    while offset + _ATTRIBUTE.size <= len(data):
        length, number = _ATTRIBUTE.unpack_from(data, offset)
        found[number & 0x3FFF] = data[offset + _ATTRIBUTE.size : offset + length]
        offset += max(length, _ATTRIBUTE.size) + -length % 4
    return found
