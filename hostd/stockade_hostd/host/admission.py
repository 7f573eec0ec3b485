"""Whether the host has room for more guests."""

import os
import shutil
import time
from collections.abc import Sequence

import psutil

from stockade_hostd.host.layout import Layout
from stockade_hostd.settings import HostdSettings
from stockade_hostd.state.registry import Registry
from stockade_protos.host.v1.host_pb2 import Host
from stockade_services.errors import DiskFull, Exhausted, StockadeError, Unavailable

# What a guest that is still starting will soon take of real memory.
_STARTING_MIB = 128


class Admission:
    """Guests use a fraction of their RAM, so promises may exceed the host's; real free memory may not."""

    def __init__(self, settings: HostdSettings, layout: Layout, registry: Registry) -> None:
        self._settings = settings
        self._layout = layout
        self._registry = registry
        self.reserved_disk_bytes = settings.reserved_disk_mib << 20
        # By the monotonic clock. Until then the host is going down.
        self.closed_until = 0.0

    def _is_closed(self) -> bool:
        return time.monotonic() < self.closed_until or self._layout.drained.exists()

    def available_disk_bytes(self) -> int:
        """Less than zero once something has eaten into the reserve."""
        return shutil.disk_usage(self._layout.state).free - self.reserved_disk_bytes

    def check_disk(self, needed_bytes: int = 1 << 20) -> None:
        if self.available_disk_bytes() < needed_bytes:
            raise DiskFull(
                "The host's disk is full. Free some space under Stockade's home, or use another host."
            )

    def room(self) -> Host:
        settings, memory = self._settings, psutil.virtual_memory()
        records = [sandbox.record for sandbox in self._registry.present()]
        starting = sum(record.state == "creating" for record in records) * _STARTING_MIB
        usable = max(0, (memory.total >> 20) - settings.reserved_memory_mib)
        available = max(0, (memory.available >> 20) - settings.reserved_memory_mib - starting)
        return Host(
            vcpus=int(len(os.sched_getaffinity(0)) * settings.cpu_overcommit),
            vcpus_committed=sum(record.vcpus for record in records),
            memory_mib=int(usable * settings.memory_overcommit),
            memory_committed_mib=sum(record.memory_mib for record in records),
            memory_available_mib=0 if self._is_closed() else available,  # So that gateways choose another.
            disk_available_mib=max(0, self.available_disk_bytes() >> 20),
            sandboxes=len(records),
        )

    def check(self, vcpus: int, memory_mib: int, count: int = 1) -> None:
        self._check([(vcpus, memory_mib)] * count)

    def has_room(self, sizes: Sequence[tuple[int, int]]) -> bool:
        """For guests with these vCPUs and MiB, all together."""
        try:
            self._check(sizes)
        except StockadeError:
            return False
        return True

    def _check(self, sizes: Sequence[tuple[int, int]]) -> None:
        if self._is_closed():
            message = "The host is shutting down. Try again when it is back."
            raise Unavailable(message, code="host_shutting_down", retry_after=5)
        self.check_disk()
        room, count, memory = self.room(), len(sizes), [mib for _, mib in sizes]
        free_memory = max(memory, default=0) + _STARTING_MIB * (count - 1)
        needs = (
            ("sandboxes", count, self._settings.max_sandboxes - room.sandboxes),
            ("vCPUs", sum(vcpus for vcpus, _ in sizes), room.vcpus - room.vcpus_committed),
            ("MiB of memory", sum(memory), room.memory_mib - room.memory_committed_mib),
            ("MiB of free memory", free_memory, room.memory_available_mib),
        )
        for unit, needed, left in needs:
            if needed > left:
                raise Exhausted(
                    f"The host is full: this needs {needed} {unit} and {max(0, left)} are left. "
                    "Delete a sandbox, or try again later.",
                    code="host_full",
                    retry_after=2,
                )
