"""Makes a restored guest its own machine: the clock, the random generator and the name."""

import contextlib
import fcntl
import os
import socket
import struct
import time

from stockade_guest.agent.defaults import Defaults
from stockade_guest.agent.loop import Loop
from stockade_guest.agent.session import Operation, Stream
from stockade_guest.agent.wire import Json

_RNDADDENTROPY, _RNDRESEEDCRNG, _SIOCDARP = 0x40085203, 0x5207, 0x8953
_OWN_ADDRESS = b"127.0.1.1"


class Identity:
    def __init__(self, loop: Loop, defaults: Defaults) -> None:
        self._loop = loop
        self._defaults = defaults

    def operations(self) -> dict[str, Operation]:
        return {"prepare": self._prepare, "clock": self._set_clock}

    def _prepare(self, stream: Stream, request: Json) -> Json:
        """What is left for `soon` happens while the answer travels, and before the next request is read."""
        self._set_clock(stream, request)
        _reseed(bytes.fromhex(request["entropy"]))
        if request["hostname"] != socket.gethostname():
            socket.sethostname(request["hostname"])
            self._loop.soon(lambda: _write_name(request["hostname"]))
        self._loop.soon(_forget_neighbours)
        self._defaults.update(request)
        if request.get("cwd"):
            with contextlib.suppress(OSError):
                os.makedirs(request["cwd"], exist_ok=True)
        return {"kernel": os.uname().release}

    def _set_clock(self, stream: Stream, request: Json) -> Json:
        time.clock_settime_ns(time.CLOCK_REALTIME, request["time_ns"])
        return {}


def _reseed(entropy: bytes) -> None:
    fd = os.open("/dev/urandom", os.O_WRONLY)
    try:
        fcntl.ioctl(fd, _RNDADDENTROPY, struct.pack("ii", len(entropy) * 8, len(entropy)) + entropy)
        fcntl.ioctl(fd, _RNDRESEEDCRNG)
    finally:
        os.close(fd)


def _write_name(hostname: str) -> None:
    name = hostname.encode()
    # A guest whose disk is full, or whose /etc is odd, must still wake.
    with contextlib.suppress(OSError):
        _overwrite("/etc/hostname", name + b"\n")
        _overwrite("/etc/machine-id", os.urandom(16).hex().encode() + b"\n")
    with contextlib.suppress(OSError):
        with open("/etc/hosts", "rb", 0) as hosts:
            kept = [line for line in hosts.read().splitlines() if not line.startswith(_OWN_ADDRESS + b"\t")]
        _overwrite("/etc/hosts", b"\n".join([*kept, _OWN_ADDRESS + b"\t" + name, b""]))


def _overwrite(path: str, content: bytes) -> None:
    """Writes in place: truncating first would free the file's block and make ext4 flush it."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o644)
    try:
        os.write(fd, content)
        if os.fstat(fd).st_size > len(content):
            os.ftruncate(fd, len(content))
    finally:
        os.close(fd)


def _forget_neighbours() -> None:
    with open("/proc/net/arp", "rb", 0) as table:
        rows = [line.split() for line in table.read().splitlines()[1:]]
    for row in rows:
        address = socket.inet_aton(row[0].decode())
        with socket.socket(type=socket.SOCK_DGRAM) as handle, contextlib.suppress(OSError):
            fcntl.ioctl(handle, _SIOCDARP, struct.pack("HH4s8x36x16s", socket.AF_INET, 0, address, row[5]))
