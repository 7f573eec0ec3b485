"""One daemon's process: starting it, finding it again, and ending it."""

import contextlib
import fcntl
import os
import signal
import struct
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from stockade_deploy.errors import DeployError
from stockade_services import log_stream
from stockade_services.home import Home

DAEMONS = ("auditd", "snapshotd", "netd", "hostd", "gateway")
"""Each calls only those before it."""
SUPERVISOR = "supervisor"

_FLOCK = struct.Struct("hhqqi4x")


class Daemon:
    def __init__(self, home: Home, name: str, patience: float = 1.0) -> None:
        if name not in (*DAEMONS, SUPERVISOR):
            raise DeployError(f"There is no daemon {name!r}. They are: {', '.join(DAEMONS)}.")
        self.name = name
        self.log = home.path / "logs" / f"{name}.log"
        self._home = home
        self._patience = patience
        self._pid_file = home.run / "pids" / name
        self._stopped = self._pid_file.with_suffix(".stopped")
        module = "stockade_deploy.supervisor" if name == SUPERVISOR else f"stockade_{name}"
        # -P keeps the working directory, which may hold anybody's Python files, off root's import path.
        self._command = [sys.executable, "-P", "-m", module]

    @property
    def pid(self) -> int | None:
        """The running process, whoever started it."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            pid, started = map(int, self._pid_file.read_text().split())
            if _start_time(pid) == started:
                return pid
        return self._lock_holder()

    @property
    def has_died(self) -> bool:
        """Whether it was started from here, and has ended without being asked to stop."""
        return self._pid_file.exists() and self.pid is None and not self._stopped.exists()

    def spawn(self, environment: Mapping[str, str]) -> None:
        """Starts it in a session of its own, so that it outlives the caller and its terminal."""
        self._pid_file.parent.mkdir(parents=True, exist_ok=True)
        # A pipe that the caller inherited would never reach its end while a daemon held it.
        inherited = [(os.POSIX_SPAWN_CLOSE, number) for number in _inheritable_descriptors()]
        with open(self._open_log(), "wb") as log:
            pid = os.posix_spawn(
                sys.executable,
                self._command,
                {**environment, log_stream.FILE_VARIABLE: str(self.log)},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, log.fileno(), 1),
                    (os.POSIX_SPAWN_DUP2, log.fileno(), 2),
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    *inherited,
                ],
                setsid=True,
            )
        self._pid_file.write_text(f"{pid} {_start_time(pid) or 0}\n")
        self._stopped.unlink(missing_ok=True)

    def healthy(self) -> bool:
        return self.problems() == []

    def problems(self) -> list[str] | None:
        """What gRPC's health check on its socket finds wrong. None if it does not answer."""
        import grpc
        from grpc_health.v1 import health_pb2, health_pb2_grpc

        from stockade_services.health import PROBLEM_KEY

        if not self._home.socket(self.name).exists():
            return None
        options = [("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(self._home.address(self.name), options) as channel:
            try:
                check = health_pb2_grpc.HealthStub(channel).Check  # type: ignore[attr-defined]
                reply, call = check.with_call(health_pb2.HealthCheckRequest(), timeout=5 * self._patience)
            except grpc.RpcError:
                return None
        if reply.status == health_pb2.HealthCheckResponse.SERVING:
            return []
        return [value for key, value in call.trailing_metadata() if key == PROBLEM_KEY] or None

    def stop(self) -> None:
        """Asks it to stop, and kills it if it will not. Sandboxes keep running. Nothing restarts it."""
        with contextlib.suppress(FileNotFoundError):
            self._stopped.touch()
        if not self._end(signal.SIGTERM, 30):
            self.kill()

    def kill(self) -> None:
        if not self._end(signal.SIGKILL, 30):
            raise DeployError(
                f"{self.name} (process {self.pid}) survived SIGKILL. See `dmesg` for stuck I/O."
            )

    def tear_down(self, environment: Mapping[str, str]) -> None:
        """Has the stopped daemon remove all that it holds on the host."""
        seconds = 300 * self._patience
        with open(self._open_log(), "wb") as log:
            try:
                subprocess.run(
                    [*self._command, "--teardown"],
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    timeout=seconds,
                    check=True,
                    start_new_session=True,
                )
            except subprocess.SubprocessError:
                raise DeployError(self.explain("could not remove what it holds")) from None

    def last_lines(self, count: int) -> list[str]:
        lines: list[str] = []
        for path in (self.log, log_stream.previous(self.log)):
            if len(lines) < count:
                with contextlib.suppress(FileNotFoundError), path.open(errors="replace") as log:
                    lines[:0] = [line.rstrip("\n") for line in deque(log, count - len(lines))]
        return lines

    def explain(self, what: str) -> str:
        return "\n  ".join([f"{self.name} {what}. The end of {self.log}:", *self.last_lines(8)])

    def _open_log(self) -> int:
        self._home.state("logs")
        return log_stream.open_log(self.log)

    def _lock_holder(self) -> int | None:
        """A daemon holds this lock for as long as it runs."""
        try:
            with (self._home.path / self.name / "daemon.lock").open("rb") as lock:
                answer = fcntl.fcntl(lock, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
        except (FileNotFoundError, NotADirectoryError):
            return None
        kind, _, _, _, pid = _FLOCK.unpack(answer)
        return pid if kind != fcntl.F_UNLCK and pid > 0 else None

    def _end(self, number: signal.Signals, seconds: float) -> bool:
        pid = self.pid
        if pid is None:
            return True
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
        deadline = time.monotonic() + seconds * self._patience
        while self.pid == pid:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        with contextlib.suppress(ChildProcessError):  # It is ours to reap only if this process started it.
            os.waitpid(pid, 0)
        return True


def _start_time(pid: int) -> int | None:
    """Tells a living process from a later one with the same id."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    state, threads, started = fields[0], int(fields[17]), int(fields[19])
    # The main thread turns zombie first, while the others still hold the lock and the ports.
    return None if state in "ZX" and threads <= 1 else started


def _inheritable_descriptors() -> list[int]:
    found = []
    for number in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if number > 2 and os.get_inheritable(number):
                found.append(number)
    return found
