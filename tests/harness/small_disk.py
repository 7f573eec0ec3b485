"""A real ext4 filesystem that is small enough to fill."""

import errno
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.harness import sealed_network


class SmallDisk:
    def __init__(self, path):
        self.path = path
        self._filler = path / "filler"

    def fill(self):
        """Takes every block that is free now."""
        with self._filler.open("ab") as filler:
            size = 1 << 30
            while size >= 1024:
                try:
                    os.posix_fallocate(filler.fileno(), self._filler.stat().st_size, size)
                except OSError as error:
                    assert error.errno == errno.ENOSPC
                    size //= 2

    def free(self):
        self._filler.unlink(missing_ok=True)


@contextmanager
def small_disk(mib):
    sealed_network.require()
    with tempfile.TemporaryDirectory(prefix="stockade-disk-") as directory:
        image, path = Path(directory, "image"), Path(directory, "disk")
        os.chmod(directory, 0o711)
        path.mkdir()
        subprocess.run(
            ["mkfs.ext4", "-q", "-m0", "-b4096", image, f"{mib}M"], check=True, capture_output=True
        )
        subprocess.run(["mount", "-o", "loop,nobarrier", image, path], check=True)
        try:
            yield SmallDisk(path)
        finally:
            subprocess.run(["umount", "--lazy", path], check=True)
