"""One VMM's jail: what is in it, and the jailer's command that seals it.

Saved state names its disks and sockets by path, so every jail has the same names. Once the guest has run,
whatever the VMM can write to may have been swapped for a link, so nothing in here is opened through one.
"""

import errno
import os
import socket
import stat
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from stockade_hostd.vmm.firecracker import mounts
from stockade_hostd.vmm.firecracker.release import Release
from stockade_hostd.vmm.protocol import Disk, Workspace

KERNEL, INITRAMFS, MEMORY, LOG = "/kernel", "/initramfs", "/memory", "/log"
# A directory on tmpfs, which hostd sees as `Jail.exchange`.
EXCHANGE = "/run"
API_SOCKET, VSOCK = f"{EXCHANGE}/firecracker.socket", f"{EXCHANGE}/vsock"
STATE, SAVED_STATE, SAVED_MEMORY = f"{EXCHANGE}/state", f"{EXCHANGE}/saved-state", f"{EXCHANGE}/saved-memory"

_OPEN_FILES = 2048
_JAILER_SECONDS = 120


def disk(name: str) -> str:
    return f"/disk-{name}"


class Jail:
    def __init__(self, workspace: Workspace, release: Release) -> None:
        self.workspace = workspace
        self.release = release.located()
        self._base = workspace.directory / "jail"
        self.root = self._base / release.firecracker.name / workspace.cgroup.name / "root"
        self.exchange = workspace.run_directory / "exchange"
        self.console_pipe = workspace.run_directory / "console.pipe"
        self.log_pipe = workspace.run_directory / "log.pipe"

    def command(self, network_namespace: Path) -> list[str]:
        """No seccomp option is given, so Firecracker installs its default filter."""
        workspace = self.workspace
        return [
            *(str(self.release.jailer), "--exec-file", str(self.release.firecracker)),
            *("--id", workspace.cgroup.name, "--uid", str(workspace.uid), "--gid", str(workspace.uid)),
            *("--chroot-base-dir", str(self._base), "--netns", str(network_namespace), "--new-pid-ns"),
            *("--resource-limit", f"no-file={_OPEN_FILES}"),
            *("--cgroup-version", str(workspace.cgroup.version), *self._cgroup_arguments()),
            *("--", "--api-sock", API_SOCKET, "--log-path", LOG, "--level", "Error"),
        ]

    def _cgroup_arguments(self) -> list[str]:
        group = self.workspace.cgroup
        if group.version == 2:
            return ["--parent-cgroup", f"{group.parent}/{group.name}"]
        # On v1 the jailer joins only the controllers that it writes to, so each is given a value that it has.
        tasks = (group.mount / "pids" / group.parent / group.name / "pids.max").read_text().strip()
        values = ("cpu.shares=1024", "cpuacct.usage=0", "memory.swappiness=0", f"pids.max={tasks}")
        return ["--parent-cgroup", group.parent, *(part for value in values for part in ("--cgroup", value))]

    def make(self) -> None:
        self._base.mkdir(mode=0o700)
        self.root.mkdir(parents=True)
        self.exchange.mkdir(mode=0o700)
        for pipe in (self.console_pipe, self.log_pipe):
            os.mkfifo(pipe, 0o600)
        os.chown(self.log_pipe, self.workspace.uid, self.workspace.uid)

    async def launch(self, network_namespace: Path, disks: Sequence[Disk], shared: Mapping[str, Path]) -> int:
        """Runs the jailer and returns the VMM's pid. `shared` files appear read-only under their keys."""

        def furnish_and_run() -> int:
            read_only = {disk(each.name): each.path for each in disks if each.read_only}
            for each in disks:
                if not each.read_only:
                    self.place(each)
            mounts.allow_devices(self._base)
            for name, source in {**shared, **read_only}.items():
                mounts.bind(source, self._outside(name), read_only=True)
            mounts.bind(self.exchange, self._outside(EXCHANGE), read_only=False)
            mounts.bind(self.log_pipe, self._outside(LOG), read_only=False)
            with _writer(self.console_pipe) as console, _writer(self.log_pipe) as log:
                subprocess.run(
                    self.command(network_namespace),
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=log,
                    env={},
                    cwd="/",
                    start_new_session=True,
                    timeout=_JAILER_SECONDS,
                    check=True,
                )
            return int((self.root / f"{self.release.firecracker.name}.pid").read_text())

        return await mounts.in_private_namespace(furnish_and_run)

    def place(self, writable: Disk) -> None:
        """Gives the VMM that disk, in place of any of that name. It is a link, so it can be swapped."""
        os.chown(writable.path, self.workspace.uid, self.workspace.uid)
        staged = self.root.parent / "staged-disk"
        staged.unlink(missing_ok=True)
        os.link(writable.path, staged)
        staged.replace(self._outside(disk(writable.name)))

    def listening(self) -> bool:
        try:
            self.connect(API_SOCKET).close()
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        return True

    def connect(self, name: str) -> socket.socket:
        """A non-blocking connection to one of the VMM's sockets."""
        with self._handle(name, stat.S_ISSOCK) as path:
            connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
            try:
                connection.connect(str(path))
            except OSError:
                connection.close()
                raise
        connection.setblocking(False)
        return connection

    @contextmanager
    def written(self, name: str, most_bytes: int) -> Iterator[Path]:
        """A path to a file that the VMM wrote, good until the block ends."""
        with self._handle(name, stat.S_ISREG) as path:
            if path.stat().st_size > most_bytes:
                raise OSError(errno.EFBIG, f"Firecracker wrote more than {most_bytes} bytes to {name}")
            yield path

    def exchanged(self, name: str) -> Path:
        return self.exchange / Path(name).relative_to(EXCHANGE)

    @contextmanager
    def _handle(self, name: str, has_right_type: Callable[[int], bool]) -> Iterator[Path]:
        descriptor = os.open(self.exchanged(name), os.O_PATH | os.O_NOFOLLOW)
        try:
            if not has_right_type(os.fstat(descriptor).st_mode):
                raise OSError(
                    errno.EINVAL, f"{name} in the jail is not the kind of file that Firecracker makes"
                )
            yield Path(f"/proc/self/fd/{descriptor}")
        finally:
            os.close(descriptor)

    def _outside(self, name: str) -> Path:
        return self.root / name.removeprefix("/")


def _writer(pipe: Path) -> BinaryIO:
    """Open for reading too and non-blocking, so that with hostd away the VMM drops output and carries on."""
    return open(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0)
