"""The surroundings of each VMM: a uid, two directories, a cgroup, a network slot and served files."""

import asyncio
import itertools
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from stockade_hostd.host import sparse
from stockade_hostd.host.cgroups import CgroupTree, Limits
from stockade_hostd.host.layout import Layout, remove_tree
from stockade_hostd.peers import Netd, Snapshotd
from stockade_hostd.settings import HostdSettings
from stockade_hostd.state.records import VOLUME_DEVICES
from stockade_hostd.steps import in_thread, needing_space
from stockade_hostd.vmm.protocol import Disk, Driver, Machine, Network, Workspace
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.net.v1 import net_pb2
from stockade_protos.net.v1.policy_pb2 import EgressPolicy
from stockade_protos.snapshot.v1 import store_pb2
from stockade_services import files, guest_network
from stockade_services.errors import StockadeError

_UIDS = 4096
_HOLDER_PREFIX = "vm-"
PLACEHOLDER_BYTES = 1 << 20
# For the VMM's own threads, which do the guest's I/O.
_EXTRA_CPUS, _EXTRA_TASKS = 0.5, 128
_RELEASE_SECONDS = 10.0
_LATE_SECONDS, _UNSWEPT_SECONDS = 5.0, 60.0


class Workspaces:
    def __init__(
        self,
        settings: HostdSettings,
        layout: Layout,
        driver: Driver,
        net: Netd,
        store: Snapshotd,
    ) -> None:
        self._layout = layout
        self._driver = driver
        self._net = net
        self._store = store
        self._host_id = layout.host_id()
        self._cgroups = CgroupTree(layout.cgroup_parent)
        first = settings.first_uid or (1 << 28) + int(settings.home.instance, 16) % (1 << 16) * _UIDS
        self._uids = itertools.cycle(range(first, first + _UIDS))
        self._reserved: dict[str, int] = {}
        self._links: dict[str, Path] = {}
        self._sweeping = asyncio.Lock()
        # By the monotonic clock: when a workspace was last cleared, and when each peer was last swept.
        self._cleared_at = time.monotonic()
        self._swept_at = {"netd": -math.inf, "snapshotd": -math.inf}

    def at(self, workspace_id: str, uid: int = 0) -> Workspace:
        layout = self._layout
        return Workspace(
            workspace_id,
            layout.workspaces / workspace_id,
            layout.run_workspaces / workspace_id,
            uid,
            self._cgroups.group(workspace_id),
        )

    def reserve(self, workspace_id: str, uid: int | None = None) -> Workspace:
        """From now until `clear`, nothing under this id is taken for a leak."""
        if uid is None:
            taken = set(self._reserved.values())
            uid = next(free for free in itertools.islice(self._uids, _UIDS) if free not in taken)
        self._reserved[workspace_id] = uid
        return self.at(workspace_id, uid)

    def link(self, workspace: Workspace, sandbox_id: str) -> None:
        """Shows whose it is, until the rest of it has gone."""
        link = self._links[workspace.id] = self._layout.sandboxes / sandbox_id
        link.unlink(missing_ok=True)
        link.symlink_to(workspace.run_directory)

    def remove_stale_links(self) -> None:
        for link in set(self._layout.sandboxes.iterdir()) - set(self._links.values()):
            link.unlink()

    def build(self, workspace: Workspace, vcpus: int, memory_mib: int) -> None:
        """Blocks. The directory comes first and goes last, so a cgroup without one is not hostd's doing."""
        workspace.directory.mkdir(mode=0o700, exist_ok=True)
        workspace.run_directory.mkdir(mode=0o700)
        sparse.blank(placeholder(workspace), PLACEHOLDER_BYTES)
        memory = self._driver.memory_limit_mib(memory_mib)
        workspace.cgroup.create(Limits(vcpus + _EXTRA_CPUS, memory, vcpus + _EXTRA_TASKS))

    async def lease(
        self, workspace: Workspace, caller: Caller, policy: EgressPolicy, *, again: bool = False
    ) -> Network:
        if again:  # An id that was here before may still have its old slot, or be in the middle of losing it.
            async with self._sweeping:
                await self._net.Release(net_pb2.ReleaseRequest(sandbox_id=workspace.id))
        slot = (await self._net.Lease(self._lease_request(caller, workspace.id, policy))).slot
        return Network(Path(slot.namespace_path), slot.tap_name, guest_network.GUEST_MAC)

    async def lease_ahead(self, workspace: Workspace) -> Network:
        """A slot that is no tenant's and lets nothing out, until `assign`."""
        return await self.lease(workspace, Caller(), EgressPolicy())

    async def assign(
        self, workspace: Workspace, caller: Caller, sandbox_id: str, policy: EgressPolicy
    ) -> None:
        lease = self._lease_request(caller, sandbox_id, policy)
        await self._net.Assign(net_pb2.AssignRequest(machine_id=workspace.id, lease=lease))

    def _lease_request(self, caller: Caller, sandbox_id: str, policy: EgressPolicy) -> net_pb2.LeaseRequest:
        return net_pb2.LeaseRequest(
            caller=caller, sandbox_id=sandbox_id, policy=policy, host_id=self._host_id
        )

    async def release_network(self, workspace: Workspace) -> net_pb2.Counters | None:
        """With netd down, `sweep` does it later."""
        with suppress(StockadeError):
            request = net_pb2.ReleaseRequest(sandbox_id=workspace.id)
            return (await self._net.Release(request, timeout=_RELEASE_SECONDS)).counters
        return None

    async def release_bundles(self, holder_id: str) -> str:
        """Says why a read of one failed, if one did. With snapshotd down, `sweep` does it later."""
        with suppress(StockadeError):
            request = store_pb2.ReleaseRequest(holder=holder_id)
            return (await self._store.Release(request, timeout=_RELEASE_SECONDS)).fault
        return ""

    async def clear(self, workspace: Workspace) -> None:
        """Kills whatever runs in the workspace and removes it."""
        await workspace.cgroup.remove()
        await self._driver.reclaim(workspace)
        await in_thread(_remove_directories, workspace)
        self._reserved.pop(workspace.id, None)
        self._unlink(workspace)
        self._cleared_at = time.monotonic()

    async def clear_but_scratch(self, workspace: Workspace) -> None:
        """Like `clear`, but the scratch disk stays, and so does the reservation."""
        await workspace.cgroup.remove()
        await self._driver.reclaim(workspace)
        await in_thread(_remove_all_but_scratch, workspace)

    def _unlink(self, workspace: Workspace) -> None:
        if link := self._links.pop(workspace.id, None):
            link.unlink(missing_ok=True)

    def strays(self) -> dict[str, set[int]]:
        """Processes in this home's cgroups that belong to no machine."""
        found = {
            name: self._cgroups.group(name).pids() for name in self._cgroups.names() - set(self._reserved)
        }
        return {name: pids for name, pids in found.items() if pids}

    def abandoned(self) -> list[Workspace]:
        """What is on the host under an id that nothing has reserved."""
        directories = (*self._layout.workspaces.iterdir(), *self._layout.run_workspaces.iterdir())
        names = self._cgroups.names() | {directory.name for directory in directories}
        return [self.at(name) for name in names - set(self._reserved)]

    def _needs_sweep(self, peer: str) -> bool:
        """What is left behind comes of an ending: its release failed, or overtook the call that it undoes."""
        swept_at = self._swept_at[peer]
        return swept_at < self._cleared_at + _LATE_SECONDS or swept_at < time.monotonic() - _UNSWEPT_SECONDS

    async def sweep_network(self) -> None:
        if not self._needs_sweep("netd"):
            return
        async with self._sweeping:
            for slot in (await self._net.ListLeases(net_pb2.ListLeasesRequest())).slots:
                if slot.sandbox_id not in self._reserved:
                    await self._net.Release(net_pb2.ReleaseRequest(sandbox_id=slot.sandbox_id))
        self._swept_at["netd"] = time.monotonic()

    async def sweep_bundles(self) -> None:
        if not self._needs_sweep("snapshotd"):
            return
        status = await self._store.Status(store_pb2.StatusRequest())
        for name in {name for served in status.served for name in served.holders}:
            if name.startswith(_HOLDER_PREFIX):
                workspace_id = name.removeprefix(_HOLDER_PREFIX).partition(".")[0]
                if workspace_id not in self._reserved:
                    await self.release_bundles(name)
        self._swept_at["snapshotd"] = time.monotonic()


def holder(workspace: Workspace, part: str = "") -> str:
    """The name under which snapshotd serves a machine its files."""
    return f"{_HOLDER_PREFIX}{workspace.id}" + (f".{part}" if part else "")


def scratch(workspace: Workspace) -> Path:
    return workspace.directory / "scratch"


def placeholder(workspace: Workspace) -> Path:
    return workspace.directory / "placeholder"


def volume_disk(slot: int, path: Path) -> Disk:
    return Disk(f"volume{slot}", path, read_only=False)


def disks(
    workspace: Workspace, rootfs: Path, agent: Path, volumes: Mapping[int, Path] | None = None
) -> list[Disk]:
    """A restored machine cannot gain devices, so every bake has all the volume slots."""
    slots = range(len(VOLUME_DEVICES))
    return [
        Disk("rootfs", rootfs, read_only=True),
        *(volume_disk(slot, (volumes or {}).get(slot, placeholder(workspace))) for slot in slots),
        Disk("scratch", scratch(workspace), read_only=False),
        Disk("agent", agent, read_only=True),
    ]


def make_durable(workspace: Workspace) -> None:
    """Blocks. A guest's own flushes cover only what it writes, not the copy that it was given."""
    with needing_space("keep the sandbox's disk"):
        for path in (scratch(workspace), workspace.directory, workspace.directory.parent):
            files.sync(path)


def _remove_all_but_scratch(workspace: Workspace) -> None:
    remove_tree(workspace.run_directory)
    for path in set(workspace.directory.iterdir()) - {scratch(workspace)}:
        if path.is_dir():
            remove_tree(path)
        else:
            path.unlink()


def _remove_directories(workspace: Workspace) -> None:
    remove_tree(workspace.run_directory)
    remove_tree(workspace.directory)


def exclude_from_core_dumps(machine: Machine) -> None:
    """A core handler behind a pipe is not bound by RLIMIT_CORE, so leave all memory out of a dump too."""
    with suppress(FileNotFoundError, ProcessLookupError):
        Path(f"/proc/{machine.pid}/coredump_filter").write_text("0")
