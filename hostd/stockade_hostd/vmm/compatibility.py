"""Which hosts can restore the memory that another saved.

QEMU's `microvm` is not a versioned machine type, so its state holds only within one release series.
Firecracker loads state of the same major format and no later minor one. Under KVM the state also belongs to
one model of processor and one kernel series, and the guest relies on each processor feature that it has seen.
"""

import re
from collections.abc import Iterable
from typing import cast

from stockade_hostd.vmm.firecracker.release import STATE_FORMATS
from stockade_hostd.vmm.protocol import Boundary, VmmIdentity

# Raise it when a machine's devices change: saved state then no longer fits.
MACHINE_FORMAT = 2


def exact(identity: VmmIdentity) -> str:
    """Differs after any patch. Every snapshot holds it."""
    parts = (identity.boundary, identity.version, identity.cpu, identity.host_kernel)
    return "; ".join([*filter(None, parts), f"machine format {MACHINE_FORMAT}"])


def parse(text: str, cpu_features: str) -> VmmIdentity | None:
    """The reverse of `exact`, or None for another machine format."""
    *parts, machine_format = text.split("; ")
    if machine_format != f"machine format {MACHINE_FORMAT}":
        return None
    boundary, version, cpu, kernel, *_ = (*parts, "")
    return VmmIdentity(cast(Boundary, boundary), version, cpu, kernel, cpu_features)


def family(identity: VmmIdentity) -> str:
    """Stays the same through patches. The gateway prefers a host of a snapshot's family."""
    state, _ = _state_format(identity)
    return exact(VmmIdentity(identity.boundary, state, _model(identity.cpu), _series(identity.host_kernel)))


def can_restore(saved: VmmIdentity, host: VmmIdentity) -> bool:
    (saved_format, saved_minor), (host_format, host_minor) = _state_format(saved), _state_format(host)
    if (saved.boundary, saved_format) != (host.boundary, host_format) or saved_minor > host_minor:
        return False
    if saved.host_kernel and _series(saved.host_kernel) != _series(host.host_kernel):
        return False
    if not saved.cpu_features:  # Then it names the processor with a digest of its features, or by name alone.
        return saved.cpu in (host.cpu, host.cpu.rpartition(" (")[0])
    # A patch to the kernel or the microcode often adds a feature.
    has_features = set(saved.cpu_features.split()) <= set(host.cpu_features.split())
    return has_features and _model(saved.cpu) == _model(host.cpu)


def restorer(saved: VmmIdentity | None, installed: Iterable[VmmIdentity]) -> VmmIdentity | None:
    return next((vmm for vmm in installed if saved and can_restore(saved, vmm)), None)


def _state_format(identity: VmmIdentity) -> tuple[str, int]:
    if identity.boundary != "firecracker-microvm":
        return _series(identity.version), 0
    if identity.version not in STATE_FORMATS:
        return identity.version, 0
    major, minor = STATE_FORMATS[identity.version]
    return f"state format {major}", minor


def _series(version: str) -> str:
    return ".".join(re.findall(r"\d+", version)[:2])


def _model(cpu: str) -> str:
    return re.sub(r", [0-9a-f]{8}\)$", ")", cpu)
