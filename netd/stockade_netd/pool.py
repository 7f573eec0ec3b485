"""Slots made ahead of need. A slot serves one sandbox and is then destroyed, so nothing carries over."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from stockade_netd.firewall import Firewall
from stockade_netd.topology import Slot, Topology
from stockade_services.errors import Exhausted
from stockade_services.logs import get_logger
from stockade_services.tasks import to_completion

_CALM_SECONDS = 0.3
log = get_logger()


@dataclass(frozen=True)
class ReadySlot:
    slot: Slot
    firewall: Firewall


class Pool:
    def __init__(self, topology: Topology, size: int, ruleset: Callable[[], str]) -> None:
        """`ruleset` gives what a slot starts with, which changes with the host's addresses."""
        self._ruleset = ruleset
        self._topology = topology
        self._size = size
        self._ready: deque[ReadySlot] = deque()
        self._in_use: set[int] = set()
        self._last_number = -1
        self._wanted = asyncio.Event()

    def __len__(self) -> int:
        return len(self._ready)

    def reserve(self, number: int) -> None:
        """Marks a slot that an earlier netd leased out."""
        self._in_use.add(number)
        self._last_number = max(self._last_number, number)

    async def take(self) -> ReadySlot:
        self._wanted.set()
        return self._ready.popleft() if self._ready else await self._build()

    async def destroy(self, slot: Slot, firewall: Firewall | None = None) -> None:
        def work() -> None:
            if firewall:
                firewall.close()
            self._topology.destroy_slot(slot)

        await asyncio.to_thread(work)
        self._in_use.discard(slot.number)
        self._wanted.set()

    async def keep_full(self) -> None:
        while True:
            self._wanted.clear()
            try:
                while len(self._ready) < self._size and len(self._in_use) < self._topology.capacity:
                    self._ready.append(await to_completion(self._build()))
            except Exception:
                log.exception("a slot cannot be made")
                await asyncio.sleep(5)
                continue
            await self._wanted.wait()
            if self._ready:  # Leave the processor to the create that has just taken a slot.
                await asyncio.sleep(_CALM_SECONDS)

    async def _build(self) -> ReadySlot:
        slot = self._topology.slot(self._next_number())
        firewall, ruleset = None, self._ruleset()
        try:
            await asyncio.to_thread(self._topology.build_slot, slot)
            firewall = Firewall(slot.path)
            await asyncio.to_thread(firewall.replace, ruleset)
        except Exception:
            await self.destroy(slot, firewall)
            raise
        return ReadySlot(slot, firewall)

    def _next_number(self) -> int:
        # Going round the whole subnet lets a dead sandbox's packets drain before its address returns.
        for step in range(1, self._topology.capacity + 1):
            number = (self._last_number + step) % self._topology.capacity
            if number not in self._in_use:
                self._in_use.add(number)
                self._last_number = number
                return number
        raise Exhausted(
            f"All {self._topology.capacity} network slots of this host are in use. "
            "Delete a sandbox, or widen netd's subnet.",
            code="no_network_slot",
            retry_after=5,
        )
