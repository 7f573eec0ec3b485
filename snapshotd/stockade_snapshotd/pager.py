"""snapshotd's side of the page server: starting it, asking it, and tearing it down."""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stockade_protos.snapshot.v1.pager_pb2 import Differences, PagerRequest, PagerResponse, Serve, Unlocked
from stockade_protos.snapshot.v1.store_pb2 import Ref, Served
from stockade_services import errors
from stockade_snapshotd import pages
from stockade_snapshotd.settings import Settings

_START_SECONDS = 60.0
_CALL_SECONDS = 600.0
_MNT_DETACH = 2


class Pager:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._starting = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Adopt the page server that runs, or start one."""
        with self._starting:
            deadline = time.monotonic() + _START_SECONDS
            spawned = False
            while not self._answers():
                if self._child and self._child.poll() is not None:
                    self._child = None
                if self._settings.runs_page_server and self._child is None and self._process_id() is None:
                    if spawned:
                        raise errors.Unavailable(
                            "The page server did not start, so nothing can be restored. It needs root, "
                            "/dev/fuse and libfuse3; the log of snapshotd has its reason."
                        )
                    self._child, spawned = self._spawn(), True
                if time.monotonic() > deadline:
                    raise errors.Unavailable("The page server does not answer. Retry later.")
                time.sleep(0.02)

    def serve(self, bundle: Unlocked, holder: str, reader_uid: int) -> Path:
        self.start()
        request = Serve(
            bundle=bundle,
            holder=holder,
            reader_uid=reader_uid,
            store_location=self._settings.store_location,
            store_access=self._settings.s3.model_dump_json(),
        )
        directory = self._call(PagerRequest(serve=request)).directory
        if not directory:
            raise errors.Unavailable("The page server has just stopped. Retry.")
        return self._settings.mount_point / directory

    def release(self, holder: str) -> str:
        return self._call(PagerRequest(release=holder)).fault

    def evict(self, scope: str) -> None:
        self._call(PagerRequest(evict=scope))

    def serves(self, file: os.stat_result) -> bool:
        try:
            mount = self._settings.mount_point
            return os.path.ismount(mount) and mount.stat().st_dev == file.st_dev
        except OSError:
            return False

    def differences(self, inode: int, base: Ref, base_file: str) -> pages.Runs:
        request = PagerRequest(differences=Differences(inode=inode, base=base, base_file=base_file))
        return pages.from_pairs(self._call(request, required=True).runs)

    def status(self) -> list[Served]:
        return list(self._call(PagerRequest(status=True)).served)

    def close_idle(self) -> None:
        self._call(PagerRequest(close_idle=True))

    def stop_if_idle(self) -> None:
        """A page server that no guest needs goes with snapshotd, so that an upgrade replaces it too."""
        if self._settings.runs_page_server:
            with suppress(errors.Unavailable):
                self._call(PagerRequest(exit_if_idle=True))

    def teardown(self) -> None:
        """Kill the page server, whatever it serves, and remove its mount."""
        deadline = time.monotonic() + _START_SECONDS
        while (pid := self._process_id()) is not None:
            if time.monotonic() > deadline:
                raise errors.Unavailable(f"The page server, process {pid}, does not end.")
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            time.sleep(0.02)
        if self._child:
            self._child.wait()
        unmount(self._settings.mount_point)
        with suppress(FileNotFoundError):
            self._settings.mount_point.rmdir()
        self._settings.pager_socket.unlink(missing_ok=True)

    def _spawn(self) -> subprocess.Popen[bytes]:
        # In a session of its own, no signal that is meant for snapshotd reaches it.
        return subprocess.Popen(
            [sys.executable, "-m", "stockade_snapshotd.pageserver"],
            env=os.environ | {"STOCKADE_HOME": str(self._settings.home.path), "FUSE_LIBRARY_NAME": "fuse3"},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _process_id(self) -> int | None:
        """Whoever holds the lock is the page server. Unlike a number in a file, that is never stale."""
        layout = "hhqqi4x"
        with lock_file(self._settings).open("a") as lock:
            answer = fcntl.fcntl(lock, fcntl.F_GETLK, struct.pack(layout, fcntl.F_WRLCK, 0, 0, 0, 0))
        kind, *_, pid = struct.unpack(layout, answer)
        return None if kind == fcntl.F_UNLCK or pid <= 0 else int(pid)

    def _answers(self) -> bool:
        with suppress(OSError), self._connection():
            return True
        return False

    @contextmanager
    def _connection(self) -> Iterator[socket.socket]:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_CALL_SECONDS)
            connection.connect(str(self._settings.pager_socket))
            yield connection

    def _call(self, request: PagerRequest, required: bool = False) -> PagerResponse:
        """A page server that does not run holds nothing, which answers most requests."""
        try:
            with self._connection() as connection:
                send(connection, request.SerializeToString())
                response = PagerResponse.FromString(receive(connection))
        except OSError:
            if required or self._process_id() is not None:
                raise errors.Unavailable("The page server does not answer. Retry later.") from None
            return PagerResponse()
        if response.error_kind:
            raise errors.KINDS.get(response.error_kind, errors.StockadeError)(response.error)
        return response


def send(connection: socket.socket, message: bytes) -> None:
    connection.sendall(len(message).to_bytes(4) + message)


def receive(connection: socket.socket) -> bytes:
    with connection.makefile("rb") as reader:
        header = reader.read(4)
        message = reader.read(int.from_bytes(header))
    if len(header) < 4 or len(message) < int.from_bytes(header):
        raise ConnectionResetError
    return message


def lock_file(settings: Settings) -> Path:
    return settings.state / "pageserver.lock"


def unmount(mount_point: Path) -> None:
    """Detach all that is mounted there, a dead page server's mount included."""
    while ctypes.CDLL(None).umount2(os.fsencode(mount_point), _MNT_DETACH) == 0:
        pass
