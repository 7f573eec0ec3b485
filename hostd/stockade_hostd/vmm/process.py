"""A handle on a VMM process that works whether or not this hostd started it."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal


class VmmProcess:
    """Holds a pidfd, so that a recycled process id is never signalled."""

    def __init__(self, pid: int) -> None:
        """Raises ProcessLookupError if there is no such process."""
        self.pid = pid
        self._pidfd = os.pidfd_open(pid)
        self._gone = asyncio.Event()
        asyncio.get_running_loop().add_reader(self._pidfd, self._on_exit)

    @property
    def alive(self) -> bool:
        return not self._gone.is_set()

    async def wait(self) -> None:
        await self._gone.wait()

    def send_kill(self) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfd, signal.SIGKILL)

    async def kill(self) -> None:
        self.send_kill()
        await self.wait()

    def _on_exit(self) -> None:
        asyncio.get_running_loop().remove_reader(self._pidfd)
        with contextlib.suppress(ChildProcessError):  # An adopted process is init's to reap.
            os.waitid(os.P_PIDFD, self._pidfd, os.WEXITED | os.WNOHANG)
        os.close(self._pidfd)
        self._gone.set()
