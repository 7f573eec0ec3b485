"""Where hostd keeps things: on disk in the home, and on a tmpfs of its own for all that holds guest RAM."""

import ctypes
import os
import shutil
from contextlib import suppress
from pathlib import Path

from stockade_services import fleet
from stockade_services.home import Home
from stockade_services.ids import new_id

_MS_NOSUID, _MNT_DETACH = 2, 2
# The default size, half of RAM, is less than admission lets one bake have.
_TMPFS = "mode=700,size=100%"
_libc = ctypes.CDLL(None, use_errno=True)


class Layout:
    def __init__(self, home: Home) -> None:
        self.state = home.state("hostd")
        # The names on disk are those that running machines and stored state already use.
        self.database = self.state / "ledger.db"
        self.images = self.state / "images"
        self.workspaces = self.state / "cells"
        self.volumes = self.state / "volumes"
        self.captures = self.state / "captures"
        self.run = home.run / "hostd"
        self.run_workspaces = self.run / "cells"
        # A link for each sandbox, to its workspace. A prepared machine's was named before it had a sandbox.
        self.sandboxes = self.run / "sandboxes"
        self.run_captures = self.run / "captures"
        # Where a teardown says what became of the sandboxes.
        self.teardown_report = home.run / "teardown.json"
        # While this exists the host takes no new machine: its Kubernetes node has been drained.
        self.drained = home.run / "drained"
        self.cgroup_parent = f"stockade-{home.instance}"

    def prepare(self) -> None:
        """Makes what is missing, and drops the captures that an earlier hostd left unfinished."""
        self.run.mkdir(parents=True, exist_ok=True)
        # `noswap` came with Linux 6.4.
        if not os.path.ismount(self.run) and not (self._mount(f"{_TMPFS},noswap") or self._mount(_TMPFS)):
            raise OSError(ctypes.get_errno(), f"Cannot mount a tmpfs on {self.run}; hostd must run as root")
        for directory in (self.captures, self.run_captures):
            remove_tree(directory)
            directory.mkdir()
        for directory in (self.images, self.workspaces, self.volumes, self.run_workspaces, self.sandboxes):
            directory.mkdir(exist_ok=True)

    def unmount(self) -> None:
        if os.path.ismount(self.run) and _libc.umount2(bytes(self.run), _MNT_DETACH):
            raise OSError(ctypes.get_errno(), f"Cannot unmount {self.run}")
        remove_tree(self.run)

    def host_id(self) -> str:
        """In a fleet, the name in the host's certificate."""
        if name := fleet.own_name():
            return name
        path, partial = self.state / "host-id", self.state / "host-id.partial"
        if not path.exists():
            with partial.open("w") as file:
                print(new_id("host_"), file=file, flush=True)
                os.fsync(file.fileno())
            partial.rename(path)
        return path.read_text().strip()

    @property
    def run_can_swap(self) -> bool:
        mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
        return not any(mount[1] == str(self.run) and "noswap" in mount[3].split(",") for mount in mounts)

    def _mount(self, options: str) -> bool:
        return not _libc.mount(b"stockade", bytes(self.run), b"tmpfs", _MS_NOSUID, options.encode())


def remove_tree(directory: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(directory)
