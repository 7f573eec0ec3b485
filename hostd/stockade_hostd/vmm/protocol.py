"""What hostd asks of a virtual machine monitor.

hostd owns a machine's surroundings: its directories, uid, cgroup, network slot and disks. A driver owns only
the VMM process and whatever that needs besides, such as a jail.
"""

from __future__ import annotations

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal, Protocol

from stockade_hostd.host.cgroups import Cgroup
from stockade_hostd.vmm.pages import PageSet, RamRegion

Boundary = Literal["firecracker-microvm", "qemu-kvm-microvm", "qemu-emulated"]
CONSOLE_LIMIT_BYTES = 256 * 1024


@dataclass(frozen=True)
class VmmIdentity:
    """All that a guest's saved state may depend on. `compatibility` says how much of it may change."""

    boundary: Boundary
    version: str
    cpu: str
    # Empty where saved state does not depend on the host's kernel.
    host_kernel: str = ""
    # The flags of the host's processor, where a guest sees them.
    cpu_features: str = ""


@dataclass(frozen=True)
class Disk:
    """A virtio block device. The guest names them vda, vdb, ... in the order given."""

    # Letters and digits. The same at boot and at every restore, while the path differs.
    name: str
    # A writable disk belongs to this machine alone, and the driver may change its owner. A guest's flush
    # returns only once the host's own disk has the data.
    # A read-only one is shared and readable by all, though its directory may not be.
    path: Path
    read_only: bool


@dataclass(frozen=True)
class Network:
    namespace: Path
    tap: str
    guest_mac: str


@dataclass(frozen=True)
class Workspace:
    """Where one VMM lives. hostd makes all of this before a start, and removes it after `Driver.reclaim`."""

    # Lowercase letters and digits; a sandbox's id, or a prepared machine's own. A wake may use it again.
    id: str
    # On the same filesystem as the disks. May be closed to `uid`. Never holds guest RAM.
    directory: Path
    # On tmpfs, and short enough for Unix sockets.
    run_directory: Path
    # The VMM's uid and gid, shared with no other machine.
    uid: int
    # Exists with its limits set. The VMM must be in it before it touches guest RAM.
    cgroup: Cgroup


@dataclass(frozen=True)
class MachineSpec:
    workspace: Workspace
    vcpus: int
    memory_mib: int
    disks: Sequence[Disk]
    network: Network


@dataclass(frozen=True)
class BootSource:
    kernel: Path
    initramfs: Path
    # The image's own arguments. The driver adds what its machine type needs, the console among them.
    arguments: str


@dataclass(frozen=True)
class MemoryPatch:
    """Pages that replace those of a memory file. Each lies at its own offset in the sparse file."""

    path: Path
    pages: PageSet


@dataclass(frozen=True)
class RestoreSource:
    state: Path
    # Shared with other machines: map it privately and never write to it. It may be on tmpfs or FUSE.
    memory: Path
    # True if `memory` must not be copied: reading it may fetch from object storage, or no one shares it.
    lazy: bool = False
    # Only given to a driver that `accepts_patch`.
    patch: MemoryPatch | None = None
    # The version of one of `Driver.earlier`, to restore with that.
    vmm_version: str = ""


class Machine(Protocol):
    """One VMM process. It outlives hostd."""

    @property
    def pid(self) -> int: ...

    async def pause(self) -> None:
        """Stops the vCPUs and finishes disk writes in flight. Harmless when paused."""

    async def resume(self) -> None:
        """Harmless when running."""

    async def connect_agent(self) -> socket.socket:
        """A connected, non-blocking stream to the guest's agent, or OSError. See `guest.channel`."""

    async def save_state(self, state: Path) -> None:
        """Writes a paused, restored machine's device and CPU state, without RAM. It can still resume."""

    async def save_all(self, state: Path, memory: Path) -> None:
        """Writes a paused, booted machine's state and RAM to new files on tmpfs. It is then killed."""

    def ram(self) -> Sequence[RamRegion]:
        """Where a restored machine's process maps `RestoreSource.memory`. See `pages.mapped_regions`."""

    async def replace_disk(self, disk: Disk) -> None:
        """Puts another writable file, of any size, behind the disk of that name, and tells the guest."""

    async def console(self) -> bytes:
        """The end of the serial output, at most CONSOLE_LIMIT_BYTES. Also works after the VMM has gone."""

    async def wait(self) -> None:
        """Returns once the process has gone. A guest that panics or reboots ends it."""

    async def kill(self) -> None:
        """Ends the process and waits for that. Harmless when it has gone."""


class Driver(Protocol):
    """Starts machines. A start that fails or is cancelled leaves no process behind."""

    @property
    def identity(self) -> VmmIdentity: ...

    @property
    def earlier(self) -> Sequence[VmmIdentity]:
        """Earlier versions of the VMM that are still here and safe to run, for the state that they saved."""

    @property
    def support_ends(self) -> Mapping[str, date]:
        """By version, for those that have one: the last day on which its makers promise to patch it."""

    @property
    def accepts_patch(self) -> bool:
        """Whether `restore` can lay a patch over memory. If not, hostd merges the two into a new file."""

    def memory_limit_mib(self, guest_mib: int) -> int:
        """What the cgroup must allow a VMM with that much guest RAM."""

    async def boot(self, spec: MachineSpec, source: BootSource) -> Machine:
        """Returns a machine that is paused before its first instruction, or that starts at `resume`."""

    async def restore(self, spec: MachineSpec, source: RestoreSource) -> Machine:
        """Returns a paused machine. Its disks have the names and order that they had at boot."""

    async def adopt(self, workspace: Workspace) -> Machine | None:
        """Finds the machine that an earlier hostd started there, running or paused, if it still lives."""

    async def reclaim(self, workspace: Workspace) -> None:
        """Removes whatever the driver made outside the workspace. The VMM has gone, or never started."""
