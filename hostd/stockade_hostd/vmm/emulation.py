"""Whether guests may be emulated, which is no security boundary."""

import os
from contextlib import suppress
from pathlib import Path

from stockade_hostd.settings import HostdSettings
from stockade_services.home import Home

_REMEDY = 'Repair KVM, or set driver = "qemu-emulated" under [hostd] to run with no boundary.'


def passed_trial(home: Home) -> Path:
    """The file that a home gains when a guest first boots in it under KVM."""
    return home.path / "hostd" / "trial-passed"


def objection(settings: HostdSettings, *, starts_guests: bool = True) -> str | None:
    """Why they may not. `auto` falls back only where someone is trying Stockade out."""
    if not settings.allow_emulation:
        return "Emulation is not a security boundary, and allow_emulation is off."
    if settings.driver != "auto" or not starts_guests:
        return None
    if os.path.exists(passed_trial(settings.home)):
        return f"This home has run on KVM, so it does not fall back to emulation. {_REMEDY}"
    if manager := _service_manager():
        return f"An install under {manager} does not fall back to emulation. {_REMEDY}"
    return None


def _service_manager() -> str | None:
    """The manager that started this process, or the `stockade up` that is its parent.

    Its variables alone say nothing: a CI job or a desktop's terminal inherits them too.
    """
    near = (os.getpid(), os.getppid())
    if os.environ.get("SYSTEMD_EXEC_PID") in [str(pid) for pid in near]:
        return "systemd"
    if "KUBERNETES_SERVICE_HOST" in os.environ and (1 in near or _is_apart_from_parent()):
        return "Kubernetes"
    return None


def _is_apart_from_parent() -> bool:
    """A container's first process is not process 1 if the pod shares the node's processes."""
    with suppress(OSError):
        return Path("/proc/self/cgroup").read_text() != Path(f"/proc/{os.getppid()}/cgroup").read_text()
    return False
