"""What this machine's processor and kernel offer a hypervisor."""

import hashlib
import os
from pathlib import Path


def objection(root: Path = Path("/")) -> str | None:
    """Why hardware KVM cannot work here. None is no promise that it does: only a trial boot shows that."""
    # Some cloud VMs have a /dev/kvm that opens, with no hardware behind it, on which no stock kernel boots.
    if not {"vmx", "svm"} & set(_processor(root).get("flags", "").split()):
        return "the processor offers no hardware virtualization (no vmx or svm flag)"
    try:
        os.close(os.open(root / "dev/kvm", os.O_RDWR))
    except OSError as error:
        return f"/dev/kvm cannot be opened ({error.strerror})"
    return None


def cpu_identity(root: Path = Path("/")) -> str:
    """The model, and a digest of the features that a saved guest may have come to rely on."""
    processor = _processor(root)
    model = "/".join(processor.get(name, "?") for name in ("vendor_id", "cpu family", "model"))
    digest = hashlib.sha256(cpu_features(root).encode()).hexdigest()[:8]
    return f"{processor.get('model name', 'unknown')} ({model}, {digest})"


def cpu_features(root: Path = Path("/")) -> str:
    return " ".join(sorted(_processor(root).get("flags", "").split()))


def _processor(root: Path) -> dict[str, str]:
    first = (root / "proc/cpuinfo").read_text().partition("\n\n")[0]
    rows = (line.partition(":") for line in first.splitlines())
    return {name.strip(): value.strip() for name, _, value in rows}
