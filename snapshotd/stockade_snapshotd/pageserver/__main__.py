"""`python -m stockade_snapshotd.pageserver`, which snapshotd or a pod of its own runs."""

import fcntl
import os
import resource
import signal
import threading
import time
from contextlib import suppress
from typing import NoReturn

from stockade_services import logs
from stockade_snapshotd.chunk_cache import ChunkCache
from stockade_snapshotd.pager import lock_file, unmount
from stockade_snapshotd.pageserver.control import Control
from stockade_snapshotd.pageserver.filesystem import Filesystem
from stockade_snapshotd.pageserver.table import Table
from stockade_snapshotd.secrecy import protect_memory
from stockade_snapshotd.settings import Settings

log = logs.get_logger()


def main() -> None:
    settings = Settings.load()
    logs.configure("pageserver", settings.log_level)
    protect_memory()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 16), most_files))
    # Every restored guest dies with this process, so the kernel should choose any other when memory is short.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("-900")
    # libfuse leaves alone a signal that is ignored. `--teardown` ends this process.
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # Blocked, it stays pending all the same, and `tend` obeys it once no guest would die of that.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})

    lock_path, mount_point = lock_file(settings), settings.mount_point
    lock = os.open(lock_path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        raise SystemExit(f"A page server already runs in {settings.home.path}.") from None

    def stop() -> NoReturn:
        unmount(mount_point)
        with suppress(OSError):
            settings.pager_socket.unlink()
            mount_point.rmdir()
        os._exit(0)

    def tend() -> None:
        # Once the home has been removed, nobody can find this process to end it.
        while os.fstat(lock).st_nlink and not (
            signal.SIGTERM in signal.sigpending() and table.retire_if_idle()
        ):
            time.sleep(1)
            table.expire()
        stop()

    def mounted() -> None:
        Control(table, stop).listen(settings.pager_socket)
        threading.Thread(target=tend, name="tend", daemon=True).start()
        log.info("started", pid=os.getpid())

    table = Table(
        ChunkCache(settings.cache_directory, settings.cache_mib << 20), settings.outage_patience_seconds
    )
    unmount(mount_point)
    mount_point.mkdir(parents=True, exist_ok=True)
    Filesystem(table, mounted).run(mount_point)
    stop()


if __name__ == "__main__":
    main()
