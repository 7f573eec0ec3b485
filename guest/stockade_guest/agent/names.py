"""The files that hold the guest's name and its machine id."""

import contextlib
import mmap
import os

_OWN_ADDRESS = b"127.0.1.1"


class NameFiles:
    def __init__(self, directory: str = "/etc") -> None:
        self._paths = [f"{directory}/{name}" for name in ("hostname", "machine-id", "hosts")]
        self._mappings: list[mmap.mmap] = []
        self._versions: list[tuple[int, int, int]] | None = None

    def write(self, hostname: str) -> None:
        name, (hostname_path, id_path, hosts_path) = hostname.encode(), self._paths
        # A guest whose disk is full, or whose /etc is odd, must still wake.
        with contextlib.suppress(OSError):
            _overwrite(hostname_path, name + b"\n")
            _overwrite(id_path, _machine_id() + b"\n")
        with contextlib.suppress(OSError):
            with open(hosts_path, "rb", 0) as hosts:
                kept = [
                    line for line in hosts.read().splitlines() if not line.startswith(_OWN_ADDRESS + b"\t")
                ]
            _overwrite(hosts_path, b"\n".join([*kept, _OWN_ADDRESS + b"\t" + name, b""]))

    def expect(self, example: str) -> None:
        """Before a bake is saved: maps the files, so that a clone writes a name of that length to memory.

        Going through the filesystem is an eighth of an emulated clone's time to its first answer.
        """
        self.write(example)
        os.sync()
        with contextlib.suppress(OSError, ValueError):
            self._mappings = list(map(_mapped, self._paths))
            hostname, machine_id, hosts = (mapping[:] for mapping in self._mappings)
            line = example.encode() + b"\n"
            if hostname == line and len(machine_id) == 33 and hosts.endswith(b"\t" + line):
                self._versions = self._look()

    def write_expected(self, hostname: str) -> bool:
        """Works once, and only for a name of the expected length in files that nothing has changed since."""
        versions, self._versions, line = self._versions, None, hostname.encode() + b"\n"
        try:
            if versions is None or len(line) != len(self._mappings[0]) or versions != self._look():
                return False
        except OSError:
            return False
        name, machine_id, hosts = self._mappings
        name[:], machine_id[:-1], hosts[-len(line) :] = line, _machine_id(), line
        return True

    def _look(self) -> list[tuple[int, int, int]]:
        return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in map(os.stat, self._paths)]


def _machine_id() -> bytes:
    return os.urandom(16).hex().encode()


def _mapped(path: str) -> mmap.mmap:
    """Written to once, so that the next write finds its pages writable."""
    fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        mapping = mmap.mmap(fd, 0)
    finally:
        os.close(fd)
    mapping[:] = mapping[:]
    return mapping


def _overwrite(path: str, content: bytes) -> None:
    """Writes in place: truncating first would free the file's block and make ext4 flush it."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o644)
    try:
        os.write(fd, content)
        if os.fstat(fd).st_size > len(content):
            os.ftruncate(fd, len(content))
    finally:
        os.close(fd)
