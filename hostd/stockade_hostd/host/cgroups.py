"""One control group for each VMM, on cgroup v1 or v2."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

MOUNT = Path("/sys/fs/cgroup")
_V1_CONTROLLERS = ("cpu", "cpuacct", "memory", "pids")
_V2_CONTROLLERS = "+cpu +memory +pids"
_PERIOD_US = 100_000
_EMPTYING_SECONDS = 30


@dataclass(frozen=True)
class Limits:
    cpus: float
    memory_mib: int
    tasks: int


@dataclass(frozen=True)
class Cgroup:
    """As the jailer has it: `<mount>/<parent>/<name>`, on v1 with the controller after the mount."""

    version: Literal[1, 2]
    parent: str
    name: str
    mount: Path = MOUNT

    def _directory(self, controller: str) -> Path:
        return (self.mount if self.version == 2 else self.mount / controller) / self.parent / self.name

    @property
    def directories(self) -> list[Path]:
        return list(dict.fromkeys(self._directory(controller) for controller in _V1_CONTROLLERS))

    @property
    def entrances(self) -> list[Path]:
        """A process with one thread joins by writing 0 to each. On v1, `tasks` avoids a global lock."""
        name = "cgroup.procs" if self.version == 2 else "tasks"
        return [directory / name for directory in self.directories]

    def create(self, limits: Limits) -> None:
        """Makes the group. Its processes never swap, so guest RAM stays off the disk."""
        if self.version == 2:
            (self.mount / self.parent).mkdir(exist_ok=True)
            for ancestor in (self.mount, self.mount / self.parent):
                (ancestor / "cgroup.subtree_control").write_text(_V2_CONTROLLERS)
        for directory in self.directories:
            directory.mkdir(parents=True, exist_ok=True)
        quota, memory = round(limits.cpus * _PERIOD_US), limits.memory_mib << 20
        self._write("pids", "pids.max", limits.tasks)
        if self.version == 2:
            self._write("cpu", "cpu.max", f"{quota} {_PERIOD_US}")
            self._write("memory", "memory.max", memory)
            if (self._directory("memory") / "memory.swap.max").exists():
                self._write("memory", "memory.swap.max", 0)
        else:
            self._write("cpu", "cpu.cfs_period_us", _PERIOD_US)
            self._write("cpu", "cpu.cfs_quota_us", quota)
            self._write("memory", "memory.limit_in_bytes", memory)
            self._write("memory", "memory.swappiness", 0)

    def detach(self, pid: int) -> None:
        """On v1, takes the process out of hostd's groups in the other hierarchies too.

        A container runtime or systemd that stops hostd kills all that it finds in any of those.
        """
        if self.version == 2:
            return
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has ended.
            for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
                _, controllers, group = line.split(":", 2)
                root = self.mount / (controllers.removeprefix("name=") or "unified")
                if group != "/" and set(controllers.split(",")).isdisjoint(_V1_CONTROLLERS) and root.exists():
                    (root / "cgroup.procs").write_text(str(pid))

    def pids(self) -> set[int]:
        found: set[int] = set()
        for directory in self.directories:
            with contextlib.suppress(FileNotFoundError):
                found.update(int(pid) for pid in (directory / "cgroup.procs").read_text().split())
        # Processes in another pid namespace are listed as 0.
        return found - {0}

    def cpu_microseconds(self) -> int:
        if self.version == 2:
            return self._table("cpu", "cpu.stat")["usage_usec"]
        return int((self._directory("cpuacct") / "cpuacct.usage").read_text()) // 1000

    def private_memory_bytes(self) -> int:
        """Memory that is this group's alone, so without the pages that clones share."""
        return self._table("memory", "memory.stat")["anon" if self.version == 2 else "rss"]

    def out_of_memory_kills(self) -> int:
        name = "memory.events" if self.version == 2 else "memory.oom_control"
        return self._table("memory", name).get("oom_kill", 0)

    async def remove(self) -> None:
        """Kills whatever is in the group and removes it. Harmless when it does not exist."""
        async with asyncio.timeout(_EMPTYING_SECONDS):
            while not self._try_remove():
                for pid in self.pids():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                await asyncio.sleep(0.005)

    def _try_remove(self) -> bool:
        for directory in self.directories:
            try:
                directory.rmdir()
            except FileNotFoundError:
                continue
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
                return False
        return True

    def _write(self, controller: str, name: str, value: object) -> None:
        (self._directory(controller) / name).write_text(str(value))

    def _table(self, controller: str, name: str) -> dict[str, int]:
        rows = (line.split() for line in (self._directory(controller) / name).read_text().splitlines())
        return {key: int(value) for key, value in rows}


class CgroupTree:
    """The groups of one home."""

    def __init__(self, parent: str, mount: Path = MOUNT) -> None:
        self.version: Literal[1, 2] = 2 if (mount / "cgroup.controllers").exists() else 1
        self._parent = parent
        self._mount = mount

    def group(self, name: str) -> Cgroup:
        return Cgroup(self.version, self._parent, name, self._mount)

    def names(self) -> set[str]:
        parents = [directory for directory in self.group("").directories if directory.exists()]
        return {child.name for parent in parents for child in parent.iterdir() if child.is_dir()}

    async def remove(self) -> None:
        for name in self.names():
            await self.group(name).remove()
        await self.group("").remove()
