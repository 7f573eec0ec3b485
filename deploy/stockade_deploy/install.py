"""An embedded install: the five daemons of one home."""

import contextlib
import fcntl
import os
import shutil
import ssl
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
import httpx

from stockade_deploy import requirements, shutdown
from stockade_deploy.access import Access, read_access, read_endpoints
from stockade_deploy.daemon import DAEMONS, SUPERVISOR, Daemon
from stockade_deploy.errors import DeployError
from stockade_deploy.ports import port_variables
from stockade_protos.host.v1 import host_pb2, host_pb2_grpc
from stockade_services.health import DISK_FULL
from stockade_services.home import Home

Progress = Callable[[str], None]

_HOLD_HOST_RESOURCES = ("hostd", "netd", "snapshotd")
_START_SECONDS = 120
_BAKE_SECONDS = 300
# A template's error may be a peer that is still starting. One that lasts this long is not.
_LASTING_ERROR_SECONDS = 60


@dataclass(frozen=True)
class DaemonStatus:
    name: str
    pid: int | None
    healthy: bool
    problems: list[str]


class Install:
    """`environment` is added to this process's own for each daemon that is started from here.

    `STOCKADE_PATIENCE` multiplies every wait, for a machine that is very slow.
    """

    def __init__(
        self,
        home: Home | Path | str | None = None,
        *,
        environment: Mapping[str, str] | None = None,
        progress: Progress = lambda line: None,
    ) -> None:
        self.home = home if isinstance(home, Home) else Home.resolve(home)
        self.environment = dict(environment or {})
        self._progress = progress
        self._patience = _patience(self._variables())

    def daemon(self, name: str) -> Daemon:
        return Daemon(self.home, name, self._patience)

    @property
    def access(self) -> Access:
        return read_access(self.home)

    def up(
        self, *, port: int | None = None, templates: Sequence[str] = ("base",), supervised: bool = False
    ) -> list[str]:
        """Starts whichever daemons are not running, names them, and returns when a create would succeed.

        `supervised` leaves a process running that restarts any daemon that dies.
        """
        requirements.require_all()
        self._prepare_home()
        self._build_images(templates)
        with self._exclusively():
            self._check_running_port(port)
            missing = [name for name in DAEMONS if self.pid(name) is None]
            try:
                self._start(missing, port)
                if any(DISK_FULL in service.problems for service in self.status()):
                    self._progress("Warning: the disk is full. Deletes work; creates wait for free space.")
                else:
                    self.wait_until_ready(templates)
            except BaseException:
                # Stopping is not tearing down: sandboxes from before this call stay, to be adopted.
                for name in reversed(missing):
                    self.stop(name)
                raise
            if supervised and (missing or self.pid(SUPERVISOR) is None):
                self.stop(SUPERVISOR)  # An earlier one would restart daemons with the earlier variables.
                self.daemon(SUPERVISOR).spawn(self._variables())
        return missing

    def down(self) -> shutdown.Outcome:
        """Hibernates lasting sandboxes, destroys the others, and leaves nothing running or mounted."""
        requirements.require_root()
        used = [name for name in DAEMONS if (self.home.path / name).is_dir()]
        if not used and not self.home.run.exists():
            return shutdown.Outcome()
        failures = []
        with self._exclusively():
            saved = shutdown.save_sandboxes(self.home, self._progress, 30 * self._patience)
            for name in (SUPERVISOR, *reversed(DAEMONS)):
                try:
                    self.stop(name)
                    if name in _HOLD_HOST_RESOURCES and (name in used or not used):
                        self.daemon(name).tear_down(self._variables())
                except DeployError as error:
                    failures.append(str(error))
            if mounts := _mounts_under(self.home.run):
                failures.append(f"Still mounted: {', '.join(mounts)}. Run `stockade down` again.")
            if failures:
                raise DeployError("\n".join(failures))
            outcome = shutdown.outcome(self.home, saved) if "hostd" in used else shutdown.Outcome()
            shutil.rmtree(self.home.run, ignore_errors=True)
        return outcome

    def revive(self, name: str) -> None:
        """Starts a daemon that has died, without waiting for it."""
        with self._exclusively():
            if self.daemon(name).has_died:
                self._start([name], None, wait_for=())

    def pid(self, name: str) -> int | None:
        return self.daemon(name).pid

    def start(self, name: str) -> None:
        """Returns when that daemon answers. A gateway keeps its address."""
        self._start([name] if self.pid(name) is None else [], None, wait_for=[name])

    def stop(self, name: str) -> None:
        self.daemon(name).stop()

    def kill(self, name: str) -> None:
        self.daemon(name).kill()

    def status(self) -> list[DaemonStatus]:
        return [self._status(name) for name in DAEMONS]

    def _status(self, name: str) -> DaemonStatus:
        if (pid := self.pid(name)) is None:
            return DaemonStatus(name, None, False, ["it is not running"])
        problems = self.daemon(name).problems()
        if problems is None or (name == "gateway" and not self._answers(name)):
            problems = ["it does not answer"]
        return DaemonStatus(name, pid, not problems, problems)

    def host(self) -> host_pb2.Host | None:
        """What hostd says of this host, or None if it does not answer."""
        options = [("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(self.home.address("hostd"), options) as channel:
            try:
                stub = host_pb2_grpc.HostServiceStub(channel)
                return stub.GetHost(host_pb2.GetHostRequest(), timeout=10 * self._patience).host
            except grpc.RpcError:
                return None

    def failing_jobs(self) -> list[dict[str, Any]] | None:
        """None if the gateway cannot be asked, or takes neither STOCKADE_OPERATOR_KEY nor the first key."""
        with suppress(DeployError, OSError):
            answer = self._get(
                "/v1/jobs", os.environ.get("STOCKADE_OPERATOR_KEY") or self.access.operator_key
            )
            if answer is not None and answer.is_success:
                return list(answer.json())
        return None

    def wait_until_ready(self, templates: Sequence[str] = ("base",)) -> None:
        """Waits until the gateway has a host, and that host has baked `base` if it is among `templates`."""
        self._wait(DAEMONS, _START_SECONDS, self._no_host)
        if "base" in templates:
            if self._template_fault() is None:
                return
            self._progress("Baking the base template")
            self._wait(DAEMONS, _BAKE_SECONDS, self._template_fault, _LASTING_ERROR_SECONDS)

    def _variables(self) -> dict[str, str]:
        path = f"{os.environ.get('PATH', '')}:{requirements.SYSTEM_PATH}".lstrip(":")
        return {**os.environ, "PATH": path, **self.environment, "STOCKADE_HOME": str(self.home.path)}

    def _prepare_home(self) -> None:
        try:
            self.home.state("logs")
        except OSError as error:
            raise DeployError(f"Cannot use {self.home.path} as the home: {error.strerror}.") from None

    def _build_images(self, templates: Sequence[str]) -> None:
        from stockade_guest import images

        try:
            images.prepare(*templates, progress=self._progress)
        except images.ImageBuildError as error:
            raise DeployError(str(error)) from None

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[None]:
        with (self.home.state("logs").parent / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _check_running_port(self, port: int | None) -> None:
        endpoints = read_endpoints(self.home)
        if (
            port
            and endpoints
            and endpoints.pid == self.pid("gateway")
            and urlsplit(endpoints.url).port != port
        ):
            raise DeployError(
                f"This home already runs at {endpoints.url}. Run `stockade down` to change its port."
            )

    def _start(self, names: Sequence[str], port: int | None, wait_for: Sequence[str] = DAEMONS) -> None:
        variables = self._variables()
        if "gateway" in names:
            variables |= port_variables(self.home, port, variables, self._progress)
        if names:
            self._progress(f"Starting {', '.join(names)}")
        for name in names:
            self.daemon(name).spawn(variables)
        silent = list(wait_for)

        def first_silent() -> str | None:
            while silent and self._answers(silent[0]):
                silent.pop(0)
            return f"{silent[0]} does not answer" if silent else None

        self._wait(wait_for, _START_SECONDS, first_silent)

    def _wait(
        self,
        needed: Sequence[str],
        seconds: float,
        fault: Callable[[], str | None],
        lasting: float | None = None,
    ) -> None:
        """Polls until there is no fault. An empty fault is work in progress; another may last `lasting`."""
        began = last_progress = asked = time.monotonic()
        while (found := fault()) is not None:
            for name in needed:
                if self.pid(name) is None:
                    raise DeployError(self.daemon(name).explain("has exited"))
            now = time.monotonic()
            last_progress = last_progress if found else now
            if (
                now - began > seconds * self._patience
                or now - last_progress > (lasting or seconds) * self._patience
            ):
                reason = found.rstrip(".") or "base is still being baked"
                raise DeployError(f"Not ready after {now - began:.0f} s: {reason}. See `stockade logs`.")
            # On a starved machine, asking less often leaves more of it for starting.
            time.sleep(self._patience * min(2, max(0.1, now - asked)))
            asked = time.monotonic()

    def _answers(self, name: str) -> bool:
        if name != "gateway":
            return self.daemon(name).problems() is not None
        endpoints = read_endpoints(self.home)
        if endpoints is None or endpoints.pid != self.pid("gateway"):
            return False
        reply = self._get("/healthz")
        return reply is not None and reply.is_success

    def _no_host(self) -> str | None:
        reply = self._get("/readyz")
        if reply is None:
            return "the gateway does not answer"
        return None if reply.is_success else f"the gateway has no host ({reply.text[:300]})"

    def _template_fault(self) -> str | None:
        # The first key may have been revoked or removed since. Then the host is asked instead.
        key = None
        with contextlib.suppress(DeployError):
            key = self.access.api_key
        reply = self._get("/v1/templates/base", key) if key else None
        if key is None or (reply is not None and reply.status_code in (401, 403)):
            host = self.host()
            return None if host and host.baked_generations else ""
        if reply is None:
            return "the gateway does not answer"
        if reply.status_code == 404:  # It is not registered yet.
            return ""
        described = reply.json()
        if described.get("awaits_decision"):  # Waiting would keep out the operator who has to decide.
            self._progress(f"Warning: {described['error']}")
            return None
        return None if described.get("ready") else str(described.get("error") or "")

    def _get(self, path: str, key: str | None = None) -> httpx.Response | None:
        endpoints = read_endpoints(self.home)
        if endpoints is None:
            return None
        url = httpx.URL(endpoints.url)
        # This is the gateway that was started here. Its certificate, if any, is for its public name.
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        try:
            timeout = 10 * self._patience
            return httpx.get(
                url.join(path), headers=headers, verify=unverified, trust_env=False, timeout=timeout
            )
        except httpx.HTTPError:
            return None


def _patience(variables: Mapping[str, str]) -> float:
    with contextlib.suppress(ValueError):
        if 1 <= (factor := float(variables.get("STOCKADE_PATIENCE") or 1)) <= 1000:
            return factor
    raise DeployError("STOCKADE_PATIENCE must be a number from 1 to 1000.")


def _mounts_under(directory: Path) -> list[str]:
    points = (line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines())
    return [point for point in points if Path(point).is_relative_to(directory.resolve())]
