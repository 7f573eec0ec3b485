"""Running out of memory: making it end quickly, and saying whom it ended."""

import os
import re
import select
from collections import deque

from stockade_guest.agent.loop import Loop

_STALL_TRIGGER = b"full 400000 1000000\0"
"""Wakes us when nothing could run, for lack of memory, during 0.4 s of a second."""
_LOW_KIB = 16 << 10

_KILL = re.compile(rb"[Oo]ut of memory[^:]*: Killed process (\d+)")


def end_thrashing(loop: Loop) -> None:
    """Calls the kernel's killer early.

    By itself it comes only when no page can be dropped, and the programs' own code can always be dropped
    and read again. A guest can spend minutes doing nothing else.
    """
    try:
        pressure = os.open("/proc/pressure/memory", os.O_RDWR | os.O_NONBLOCK)
        os.write(pressure, _STALL_TRIGGER)
        sysrq = os.open("/proc/sysrq-trigger", os.O_WRONLY)
    except OSError as error:
        print(f"stockade: thrashing will not be cut short: {error}")
        return
    meminfo = os.open("/proc/meminfo", os.O_RDONLY)

    def stalled() -> None:
        fields = os.pread(meminfo, 128, 0).split()
        if int(fields[7]) < max(_LOW_KIB, int(fields[1]) // 20):  # MemAvailable and MemTotal.
            os.write(sysrq, b"f")

    loop.watch(pressure, select.EPOLLPRI, stalled)


class OomKills:
    """Reads the kernel's log, and only after a SIGKILL."""

    def __init__(self, log: str = "/dev/kmsg") -> None:
        self._fd = os.open(log, os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(self._fd, 0, os.SEEK_END)
        self._unclaimed: deque[int] = deque(maxlen=256)

    def explain(self, pid: int, *, through_a_shell: bool) -> bool:
        """Whether the process was a victim or, having exited with 137, passes on a younger one's fate."""
        self._catch_up()
        for victim in self._unclaimed:
            if victim == pid or (through_a_shell and victim > pid):
                self._unclaimed.remove(victim)
                return True
        return False

    def _catch_up(self) -> None:
        while True:
            try:
                record = os.read(self._fd, 8192)
            except BrokenPipeError:
                continue  # The ring has overtaken us; the next read gives its oldest record.
            except BlockingIOError:
                return
            if not record:
                return
            if kill := _KILL.search(record):
                self._unclaimed.append(int(kill[1]))
