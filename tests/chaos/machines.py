"""What can befall a whole machine of the fleet."""

import ctypes
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from tests.harness import leaks
from tests.harness.programs import eventually

_UNAME26 = 0x20000


def crash(host):
    """Ends all its processes at once, and its files in memory with them."""
    for pid in leaks.install_pids(host.home):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    eventually(lambda: not leaks.install_pids(host.home), "its processes to end")
    subprocess.run(["umount", "--lazy", host.home.run / "hostd", host.home.run / "pages"], check=True)


def boot(host, *, other_kernel):
    """With `other_kernel` the kernel tells its daemons another release: a personality, which they inherit."""

    def launch():
        assert ctypes.CDLL(None).personality(_UNAME26 if other_kernel else 0) >= 0
        host.launch()
        return os.uname().release

    with ThreadPoolExecutor(1) as own_thread:
        release = own_thread.submit(launch).result()
    assert (release != os.uname().release) == other_kernel
    host.wait_until_ready()


@contextmanager
def filled(directory):
    filler = directory / "filler"
    try:
        with filler.open("wb") as file:
            for size in (1 << 30, 1 << 24, 1 << 18, 1 << 12):
                with suppress(OSError):
                    while True:
                        os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)
        assert shutil.disk_usage(directory).free < 16 << 20
        yield
    finally:
        filler.unlink()
