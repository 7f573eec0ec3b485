"""Sockets in the hub, and the waits that asyncio does not offer on a bare socket."""

import asyncio
import socket
import struct
from collections.abc import Coroutine
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from stockade_services.guest_network import entered

_CONNECT_SECONDS = 10


def hub_socket(hub: Path, kind: socket.SocketKind, address: tuple[str, int]) -> socket.socket:
    """A socket that may take, and answer from, any address that a guest asked for."""
    with entered(hub):
        opened = socket.socket(socket.AF_INET, kind | socket.SOCK_NONBLOCK)
    try:
        opened.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        opened.bind(address)
    except OSError:
        opened.close()
        raise
    return opened


async def dial(address: IPv4Address, port: int) -> socket.socket:
    """Connects from the host's own namespace."""
    upstream = socket.socket(socket.AF_INET, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upstream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        async with asyncio.timeout(_CONNECT_SECONDS):
            await asyncio.get_running_loop().sock_connect(upstream, (str(address), port))
    except BaseException:
        upstream.close()
        raise
    return upstream


def reset_on_close(connection: socket.socket) -> None:
    """So that the peer cannot take a cut for the stream's proper end."""
    with suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


async def readable(*sockets: socket.socket) -> socket.socket:
    """The first to have something to read. Nothing is taken from it."""
    loop = asyncio.get_running_loop()
    first: asyncio.Future[socket.socket] = loop.create_future()

    def ready(which: socket.socket) -> None:
        if not first.done():
            first.set_result(which)

    for each in sockets:
        loop.add_reader(each.fileno(), ready, each)
    try:
        return await first
    finally:
        for each in sockets:
            loop.remove_reader(each.fileno())


async def together(*work: Coroutine[Any, Any, None]) -> None:
    """Runs all of it; the first failure stops the rest and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            for each in work:
                group.create_task(each)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
