"""Learns from the kernel's log what it killed for lack of memory. It is read only after a SIGKILL."""

import os
import re
from collections import deque

_KILL = re.compile(rb"[Oo]ut of memory[^:]*: Killed process (\d+)")


class OomKills:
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
