"""Makes a restored guest its own machine: the clock, the random generator and the name."""

import contextlib
import fcntl
import os
import socket
import struct
import time

from stockade_guest.agent.defaults import Defaults
from stockade_guest.agent.loop import Loop
from stockade_guest.agent.names import NameFiles
from stockade_guest.agent.session import Operation, Stream
from stockade_guest.agent.wire import Json

_RNDADDENTROPY, _RNDRESEEDCRNG, _SIOCDARP = 0x40085203, 0x5207, 0x8953


class Identity:
    def __init__(self, loop: Loop, defaults: Defaults) -> None:
        self._loop = loop
        self._defaults = defaults
        self._files = NameFiles()

    def operations(self) -> dict[str, Operation]:
        return {"prepare": self._prepare, "clock": self._set_clock, "expect_name": self._expect_name}

    def _prepare(self, stream: Stream, request: Json) -> Json:
        """What is left for `soon` happens while the answer travels, and before the next request is read."""
        self._set_clock(stream, request)
        _reseed(bytes.fromhex(request["entropy"]))
        name = request["hostname"]
        if self._files.write_expected(name):
            socket.sethostname(name)
        else:
            if name != socket.gethostname():
                socket.sethostname(name)
                self._loop.soon(lambda: self._files.write(name))
            self._loop.soon(_forget_neighbours)
        self._defaults.update(request)
        if request.get("cwd"):
            with contextlib.suppress(OSError):
                os.makedirs(request["cwd"], exist_ok=True)
        return {"kernel": os.uname().release}

    def _expect_name(self, stream: Stream, request: Json) -> Json:
        """A bake's last request. It does what its clones would otherwise each have to."""
        _forget_neighbours()
        self._files.expect(request["example"])
        return {}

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


def _forget_neighbours() -> None:
    with open("/proc/net/arp", "rb", 0) as table:
        rows = [line.split() for line in table.read().splitlines()[1:]]
    for row in rows:
        address = socket.inet_aton(row[0].decode())
        with socket.socket(type=socket.SOCK_DGRAM) as handle, contextlib.suppress(OSError):
            fcntl.ioctl(handle, _SIOCDARP, struct.pack("HH4s8x36x16s", socket.AF_INET, 0, address, row[5]))
