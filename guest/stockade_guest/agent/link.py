"""The agent's end of the channel: a virtio-serial port, or else a vsock listener."""

import glob
import os
import socket
from collections import deque
from collections.abc import Callable

from stockade_guest.agent import wire
from stockade_guest.agent.loop import EDGE, READ, WRITE, Loop

# The serial driver moves one 4 KiB buffer for each read and 32 KiB for each write, and goes on to the next
# vector only when it has filled the last. Vectors of those sizes make one system call do the work of many.
_READ_PIECE = 4096
_WRITE_PIECE = 32768
_VECTORS = 64


class Link:
    """Carries bytes over whichever descriptor leads to the host at present."""

    def __init__(self, loop: Loop) -> None:
        self.on_bytes: Callable[[memoryview], None] = lambda _: None
        self._loop = loop
        self._fd = -1
        self._is_socket = False
        self._outgoing: deque[bytes | memoryview] = deque()
        self._inbox = memoryview(bytearray(_READ_PIECE * _VECTORS))
        self._vectors = [self._inbox[at : at + _READ_PIECE] for at in range(0, len(self._inbox), _READ_PIECE)]

    def adopt(self, fd: int, *, is_socket: bool) -> None:
        self._drop()
        self._fd, self._is_socket = fd, is_socket
        os.set_blocking(fd, False)
        # Edge-triggered, because a serial port whose host is away reports a hang-up without end.
        self._loop.watch(fd, READ | WRITE | EDGE, self._ready)

    def send(self, data: bytes) -> None:
        if not self._outgoing:
            self._loop.soon(self._flush)
        if len(data) <= _WRITE_PIECE:
            last = self._outgoing[-1] if self._outgoing else None
            if isinstance(last, bytes) and len(last) + len(data) <= _WRITE_PIECE:
                self._outgoing[-1] = last + data
            else:
                self._outgoing.append(data)
        else:
            view = memoryview(data)
            self._outgoing.extend(view[at : at + _WRITE_PIECE] for at in range(0, len(data), _WRITE_PIECE))

    def discard_unsent(self) -> None:
        self._outgoing.clear()

    def _ready(self) -> None:
        while self._fd >= 0:
            try:
                count = os.readv(self._fd, self._vectors)
            except BlockingIOError:
                break
            except OSError:
                count = 0
            if not count:
                if self._is_socket:
                    self._drop()
                break
            self.on_bytes(self._inbox[:count])
        self._flush()

    def _flush(self) -> None:
        outgoing = self._outgoing
        while outgoing and self._fd >= 0:
            try:
                written = os.writev(self._fd, [outgoing[i] for i in range(min(len(outgoing), _VECTORS))])
            except OSError:
                return  # Full, and an edge follows; or broken, and the next session starts afresh.
            if not written:
                return
            while written:
                piece = outgoing.popleft()
                if written < len(piece):
                    outgoing.appendleft(piece[written:])
                    break
                written -= len(piece)

    def _drop(self) -> None:
        if self._fd >= 0:
            self._loop.close(self._fd)
            self._fd = -1


def connect_to_host(loop: Loop, link: Link) -> None:
    """Listens on vsock, and takes the serial port as soon as there is one: its name arrives late."""
    if not _open_serial_port(link):
        _listen_on_vsock(loop, link)
        if glob.glob("/sys/bus/virtio/drivers/virtio_console/virtio[0-9]*"):
            _await_serial_port(loop, link)


def _await_serial_port(loop: Loop, link: Link) -> None:
    if not _open_serial_port(link):
        loop.later(0.02, lambda: _await_serial_port(loop, link))


def _open_serial_port(link: Link) -> bool:
    for path in glob.glob("/sys/class/virtio-ports/*/name"):
        with open(path) as name:
            if name.read().strip() == wire.SERIAL_PORT_NAME:
                link.adopt(os.open(f"/dev/{path.split('/')[-2]}", os.O_RDWR), is_socket=False)
                return True
    return False


def _listen_on_vsock(loop: Loop, link: Link) -> None:
    listener = socket.socket(socket.AF_VSOCK, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    listener.bind((socket.VMADDR_CID_ANY, wire.VSOCK_PORT))
    listener.listen()

    def accept() -> None:
        connection, (peer, _) = listener.accept()
        with connection:
            if peer == socket.VMADDR_CID_HOST:
                link.adopt(connection.detach(), is_socket=True)

    loop.watch(listener.fileno(), READ, accept)
