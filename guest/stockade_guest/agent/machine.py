"""The guest as a whole: its usage, its disks, and making it ready to be baked."""

import fcntl
import gc
import os
import time

from stockade_guest.agent import libc
from stockade_guest.agent.defaults import Defaults
from stockade_guest.agent.files import make_directories
from stockade_guest.agent.session import Operation, Stream
from stockade_guest.agent.wire import Json

_BLKFLSBUF = 0x1261
_DEVICE_WAIT_SECONDS = 10


class Machine:
    def __init__(self, defaults: Defaults) -> None:
        self._defaults = defaults
        self._ticks = (0, 0)

    def operations(self) -> dict[str, Operation]:
        return {
            "ping": lambda stream, request: {},
            "settle": self._settle,
            "usage": self._usage,
            "sync": lambda stream, request: stream.finish_in_thread(_sync),
            "mount": self._mount,
        }

    def _settle(self, stream: Stream, request: Json) -> Json:
        # The collector writes to each object that it visits, which would unshare the page in every clone.
        gc.collect()
        gc.freeze()
        libc.keep_resident()
        return _sync()

    def _usage(self, stream: Stream, request: Json) -> Json:
        with open("/proc/stat") as file:
            ticks = [int(field) for field in file.readline().split()[1:9]]
        total, idle = sum(ticks), ticks[3] + ticks[4]
        elapsed, rested = total - self._ticks[0], idle - self._ticks[1]
        self._ticks = total, idle
        with open("/proc/meminfo") as file:
            memory = {fields[0]: int(fields[1]) * 1024 for fields in map(str.split, file)}
        disk = os.statvfs("/")
        return {
            "cpu_count": os.cpu_count() or 1,
            "cpu_used_percent": 100 * (elapsed - rested) / elapsed if elapsed > 0 else 0.0,
            "memory_total_bytes": memory["MemTotal:"],
            "memory_used_bytes": memory["MemTotal:"] - memory["MemAvailable:"],
            "memory_cache_bytes": memory["Cached:"],
            "disk_total_bytes": disk.f_blocks * disk.f_frsize,
            "disk_used_bytes": (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
        }

    def _mount(self, stream: Stream, request: Json) -> None:
        owner = self._defaults.account({})
        path = self._defaults.resolve(request["path"], owner)

        def mount() -> Json:
            _await_medium(request["device"])
            make_directories(path, owner)
            if request["read_only"]:
                libc.mount(request["device"], path, "ext4", libc.MS_RDONLY, "norecovery")
                return {}
            libc.mount(request["device"], path, "ext4", 0, "discard")
            if os.listdir(path) == ["lost+found"] and not os.listdir(f"{path}/lost+found"):
                os.rmdir(f"{path}/lost+found")
                os.chown(path, owner.uid, owner.gid)
            return {}

        stream.finish_in_thread(mount)


def _await_medium(device: str) -> None:
    """Waits for the device, and forgets what was read from the placeholder that it had when it was baked."""
    deadline = time.monotonic() + _DEVICE_WAIT_SECONDS
    while not os.path.exists(device) and time.monotonic() < deadline:
        time.sleep(0.01)
    with open(device, "rb", 0) as medium:
        fcntl.ioctl(medium, _BLKFLSBUF)


def _sync() -> Json:
    os.sync()
    return {}
