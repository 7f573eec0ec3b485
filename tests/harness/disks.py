"""A filesystem of a test's own on a loop device, which can fill up and lose its power."""

import fcntl
import os
import struct
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.harness.programs import eventually

_EXT4_IOC_SHUTDOWN, _WITHOUT_FLUSHING = 0x8004587D, 2


class LoopDisk:
    def __init__(self, directory, size_mib):
        self._image, self.path = directory / "image", directory / "mounted"
        self.path.mkdir()
        subprocess.run(["mke2fs", "-q", "-t", "ext4", "-m", "0", self._image, f"{size_mib}M"], check=True)

    def mount(self):
        # With no timed commit, only a flush takes a change of the filesystem to the device.
        subprocess.run(["mount", "-o", "loop,commit=3600", self._image, self.path], check=True)

    def unmount(self):
        eventually(
            lambda: not subprocess.run(["umount", "-q", self.path]).returncode, "the disk to be let go"
        )

    def cut_power(self):
        """From this instant nothing more reaches the device, so all that was not flushed is lost."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.ioctl(descriptor, _EXT4_IOC_SHUTDOWN, struct.pack("I", _WITHOUT_FLUSHING))
        finally:
            os.close(descriptor)


@contextmanager
def loop_disk(size_mib):
    with tempfile.TemporaryDirectory(prefix="stockade-disk-") as directory:
        os.chmod(directory, 0o755)
        disk = LoopDisk(Path(directory), size_mib)
        disk.mount()
        try:
            yield disk
        finally:
            disk.unmount()
