"""Listening TCP ports, and tunnels to them."""

import contextlib
import errno
import os
import socket
import struct

from stockade_guest.agent import failures, wire
from stockade_guest.agent.failures import Failure
from stockade_guest.agent.inlet import Inlet
from stockade_guest.agent.loop import READ, WRITE, Loop
from stockade_guest.agent.session import Operation, Stream
from stockade_guest.agent.wire import Json

_LISTEN = "0A"
_MAX_LISTED = 4096


class Ports:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    def operations(self) -> dict[str, Operation]:
        return {"ports": self._list, "tunnel": self._tunnel}

    def _list(self, stream: Stream, request: Json) -> Json:
        return {"ports": [{"port": port, "address": address} for port, address in _listening()[:_MAX_LISTED]]}

    def _tunnel(self, stream: Stream, request: Json) -> None:
        _Tunnel(self._loop, stream, request["port"])


class _Tunnel:
    """Tries the IPv4 loopback first, then whichever address the port's server is bound to."""

    def __init__(self, loop: Loop, stream: Stream, port: int) -> None:
        self._loop = loop
        self._stream = stream
        self._port = port
        self._inlet: Inlet | None = None
        self._may_look_further = True
        self._connect("127.0.0.1")
        stream.on_close = self._close

    def _connect(self, address: str) -> None:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._socket = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._error = self._socket.connect_ex((address, self._port))
        self._loop.watch(self._socket.fileno(), WRITE, self._connected)

    def _connected(self) -> None:
        if self._error == errno.EINPROGRESS:
            self._error = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if not self._error:
            self._carry()
            return
        bound = [address for port, address in _listening() if port == self._port]
        if bound and self._may_look_further:
            self._may_look_further = False
            self._close()
            self._connect({"::": "::1", "0.0.0.0": "127.0.0.1"}.get(bound[0], bound[0]))
        else:
            self._stream.fail(
                Failure(failures.REFUSED, f"nothing listens on port {self._port} in the sandbox")
            )

    def _carry(self) -> None:
        stream = self._stream
        inlet = self._inlet = Inlet(self._loop, os.dup(self._socket.fileno()), 0, self._half_close)
        stream.on_data = lambda data: inlet.write(data, lambda: stream.consumed(data))
        stream.on_end = inlet.end
        stream.on_credit = self._resume
        stream.message({})
        self._resume()

    def _resume(self) -> None:
        self._loop.watch(self._socket.fileno(), READ, self._readable)

    def _readable(self) -> None:
        try:
            data = self._socket.recv(wire.CHUNK)
        except ConnectionError as error:
            self._stream.fail(error)
            return
        if not data:
            self._stream.finish({})
            return
        self._stream.send(data)
        if not self._stream.has_credit:
            self._loop.unwatch(self._socket.fileno())

    def _half_close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def _close(self) -> None:
        if self._inlet:
            self._inlet.abandon()
        self._loop.unwatch(self._socket.fileno())
        self._socket.close()


def _listening() -> list[tuple[int, str]]:
    found = set()
    for table, family in (("/proc/net/tcp", socket.AF_INET), ("/proc/net/tcp6", socket.AF_INET6)):
        with contextlib.suppress(FileNotFoundError), open(table) as rows:
            for fields in map(str.split, rows):
                if fields[3] == _LISTEN:
                    address, _, port = fields[1].partition(":")
                    words = [int(address[at : at + 8], 16) for at in range(0, len(address), 8)]
                    found.add(
                        (int(port, 16), socket.inet_ntop(family, struct.pack(f"{len(words)}I", *words)))
                    )
    return sorted(found)
