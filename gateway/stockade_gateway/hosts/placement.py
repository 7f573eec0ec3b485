"""Which of the hosts that are open to an org takes a new machine."""

from collections.abc import Sequence
from dataclasses import dataclass

from stockade_gateway.hosts.host import Host


@dataclass(frozen=True)
class Need:
    cpu: int
    memory_mb: int
    generation: str
    count: int = 1
    compatibility: str = ""
    """Of the snapshot that it restores, if any."""
    near: str | None = None
    """The host that has that snapshot in its cache, or runs the parent."""


def choose(hosts: Sequence[Host], need: Need) -> Host:
    """Among those that fit: the near one, then those with the image baked, then the least loaded.

    If none fits, the closest still gets the call. It knows better, and can say exactly what is short.
    """
    cpu, memory = need.cpu * need.count, need.memory_mb * need.count

    def merit(host: Host) -> tuple[bool, bool, bool, bool, float]:
        info = host.info
        free_cpu, free_memory = info.vcpus - info.vcpus_committed, info.memory_mib - info.memory_committed_mib
        available = info.memory_available_mib
        return (
            not need.compatibility or info.compatibility == need.compatibility,
            cpu <= free_cpu
            and memory <= free_memory
            and need.memory_mb <= available
            and info.disk_available_mib > 0,
            host.id == need.near,
            need.generation in info.baked_generations,
            # How many more like this it could take, by whichever runs out first.
            min(free_cpu / max(need.cpu, 1), min(free_memory, available) / max(need.memory_mb, 1)),
        )

    chosen = max(hosts, key=merit)
    # Until the host's next report, so that a burst of creates spreads out.
    chosen.info.vcpus_committed += cpu
    chosen.info.memory_committed_mib += memory
    chosen.info.memory_available_mib = max(0, chosen.info.memory_available_mib - memory // 4)
    return chosen
