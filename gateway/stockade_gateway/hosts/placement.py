"""Which of the hosts that are open to an org takes a new machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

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
    each_cpu, each_memory = max(need.cpu, 1), max(need.memory_mb, 1)

    def merit(host: Host) -> tuple[tuple[bool, bool, bool], float]:
        info = host.info
        free_cpu, free_memory = info.vcpus - info.vcpus_committed, info.memory_mib - info.memory_committed_mib
        available = info.memory_available_mib
        fits = cpu <= free_cpu and memory <= free_memory and need.memory_mb <= available
        suitability = (
            need.compatibility in ("", info.compatibility) or need.compatibility in info.restores,
            fits and info.disk_available_mib > 0,
            host.id == need.near,
        )
        # How many more like this it could take, by whichever runs out first.
        return suitability, min(free_cpu / each_cpu, free_memory / each_memory, available / each_memory)

    merits = list(map(merit, hosts))
    best = max(merits)[0]
    equals = [
        (room, host) for host, (suitability, room) in zip(hosts, merits, strict=True) if suitability == best
    ]
    ranked = [host for _, host in sorted(equals, key=itemgetter(0), reverse=True)]
    # Reading a host's list of images costs as much as all the rest, so it is read for as few as can be.
    chosen = next((host for host in ranked if need.generation in host.info.baked_generations), ranked[0])
    # Until the host's next report, so that a burst of creates spreads out.
    chosen.info.vcpus_committed += cpu
    chosen.info.memory_committed_mib += memory
    chosen.info.memory_available_mib = max(0, chosen.info.memory_available_mib - memory // 4)
    return chosen
