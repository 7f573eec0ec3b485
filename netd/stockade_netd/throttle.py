"""A token bucket for one direction of one sandbox's traffic."""

import asyncio
import time

_BURST_SECONDS = 0.25


class Throttle:
    def __init__(self, bytes_per_second: int) -> None:
        self.rate = bytes_per_second
        self._free_at = 0.0

    @property
    def chunk(self) -> int:
        """How much to move at a time, so that a slow stream still flows evenly."""
        return max(1024, min(256 * 1024, self.rate // 8))

    async def spend(self, size: int) -> None:
        """Waits until `size` bytes may pass. It always yields, so that a fast stream starves no other."""
        await asyncio.sleep(self._book(size))

    def admits(self, size: int) -> bool:
        """For datagrams, which are dropped rather than queued."""
        if self._free_at > time.monotonic():
            return False
        self._book(size)
        return True

    def _book(self, size: int) -> float:
        now = time.monotonic()
        self._free_at = max(self._free_at, now - _BURST_SECONDS) + size / self.rate
        return max(0.0, self._free_at - now)
