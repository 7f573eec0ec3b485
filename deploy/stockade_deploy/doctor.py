"""Checks a host against what Stockade needs and what Firecracker advises for production."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Literal

from stockade_deploy import requirements
from stockade_hostd.host import facts
from stockade_hostd.settings import HostdSettings
from stockade_hostd.vmm import emulation, kvm
from stockade_hostd.vmm.firecracker import release, support
from stockade_services.errors import NotSupported

_VALIDATED_KERNELS: tuple[str, ...] = ("5.10", "6.1")
_LOW_DISK_BYTES = 5 << 30


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warn", "fail"]
    """`fail` keeps the services from starting. `warn` does not, but is not fit for production."""
    detail: str
    remedy: str = ""


def examine(settings: HostdSettings) -> list[Finding]:
    return [*_requirements(), *Doctor(settings).findings()]


def _requirements() -> Iterator[Finding]:
    for check, problem, fine in (
        ("privileges", requirements.missing_privileges(), "This is root, with the capabilities needed."),
        ("programs", requirements.missing_programs(), "QEMU, nftables and the image tools are installed."),
        ("devices", requirements.missing_devices(), "TUN and FUSE are available."),
    ):
        detail, _, remedy = (problem or fine).partition(". ")
        yield Finding(check, "fail", f"{detail}.", remedy) if problem else Finding(check, "ok", fine)


class Doctor:
    """Reads /proc, /sys and /dev under `root`. What it cannot read is a warning, never a pass."""

    def __init__(self, settings: HostdSettings, root: Path = Path("/"), today: date | None = None) -> None:
        self._today = today or datetime.now(UTC).date()
        self._settings = settings
        self._root = root
        # The home may not exist yet, and then it will be on the filesystem of its nearest ancestor.
        state = settings.home.path / "hostd"
        self._state = next(path for path in (state, *state.parents) if os.path.exists(path))

    def findings(self) -> list[Finding]:
        checks = (
            *(self.kvm, self.firecracker, self.kernel, self.cgroups, self.swap, self.smt, self.page_merging),
            *(
                self.nested_virtualization,
                self.processor_flaws,
                self.jail_permissions,
                self.disk_encryption,
                self.disk_space,
            ),
        )
        return [check() for check in checks]

    def kvm(self) -> Finding:
        reason = kvm.objection(self._root)
        if reason is None:
            return Finding("kvm", "ok", "The processor has hardware virtualization, and /dev/kvm opens.")
        can_emulate = self._settings.driver in ("auto", "qemu-emulated") and not emulation.objection(
            self._settings
        )
        outcome = (
            "Guests are emulated, which is not a security boundary." if can_emulate else "No guest can run."
        )
        return Finding(
            "kvm",
            "warn" if can_emulate else "fail",
            f"KVM cannot be used: {reason}. {outcome}",
            "Use bare metal or a VM with nested virtualization, and load kvm_intel or kvm_amd.",
        )

    def firecracker(self) -> Finding:
        driver = self._settings.driver
        if driver.startswith("qemu"):
            remedy = 'Set driver = "auto" or "firecracker" under [hostd] in stockade.toml.'
            return Finding("firecracker", "warn", f"The driver is pinned to {driver}.", remedy)
        try:
            found = release.find(self._settings.firecracker_dir)
        except NotSupported as refusal:
            detail, _, remedy = refusal.message.rpartition(". ")
            return Finding("firecracker", "fail" if driver == "firecracker" else "warn", f"{detail}.", remedy)
        where = f"Version {found.version} is at {found.firecracker}."
        if found.support_ends < self._today:
            detail = f"{where} Its support ended on {found.support_ends}, so its flaws may go unpatched."
            remedy = "Run `stockade firecracker install`, and restart hostd."
            if (support.listed_end(release.VERSION) or found.support_ends) < self._today:
                remedy = "Upgrade Stockade, or run `stockade firecracker qualify` on a supported release."
            return Finding("firecracker", "warn", detail, remedy)
        return Finding("firecracker", "ok", f"{where} It is supported until {found.support_ends}.")

    def kernel(self) -> Finding:
        version = self._read("proc/sys/kernel/osrelease") or "unknown"
        kernels = _VALIDATED_KERNELS
        with contextlib.suppress(NotSupported):
            if not release.find(self._settings.firecracker_dir).version.startswith("1.15."):
                kernels = (*kernels, "6.18")
        if ".".join(version.split(".")[:2]) in kernels:
            return Finding("kernel", "ok", f"Linux {version} is of a series that Firecracker validates.")
        validated = ", ".join(kernels)
        return Finding(
            "kernel",
            "warn",
            f"This Firecracker is validated on Linux {validated}, not {version}.",
            "Use one of those, or run `stockade selftest` on this host.",
        )

    def cgroups(self) -> Finding:
        needed = ("cpu", "memory", "pids")
        unified = self._read("sys/fs/cgroup/cgroup.controllers")
        if unified is None:
            missing = [name for name in needed if not (self._root / "sys/fs/cgroup" / name).is_dir()]
        else:
            missing = [name for name in needed if name not in unified.split()]
        if missing:
            remedy = "Enable them on the kernel's command line, and mount them at /sys/fs/cgroup."
            return Finding("cgroups", "fail", f"These controllers are missing: {', '.join(missing)}.", remedy)
        if unified is None:
            remedy = "Boot with systemd.unified_cgroup_hierarchy=1."
            return Finding("cgroups", "warn", "This is cgroup v1, on which restores are slower.", remedy)
        if self._moves_between_cgroups_slowly():
            detail = "cgroup v2 is mounted without favordynmods, so each guest is slow to start."
            remedy = "Run `mount -o remount,favordynmods /sys/fs/cgroup` at each boot."
            return Finding("cgroups", "warn", detail, remedy)
        return Finding("cgroups", "ok", "This is cgroup v2, with the cpu, memory and pids controllers.")

    def _moves_between_cgroups_slowly(self) -> bool:
        """From Linux 6.0 a move waits for every processor, and starting a guest makes one or two."""
        if (self._read("proc/sys/kernel/osrelease") or "").startswith("5."):
            return False
        mounts = (line.split() for line in (self._read("proc/mounts") or "").splitlines())
        return not any(mount[2] == "cgroup2" and "favordynmods" in mount[3].split(",") for mount in mounts)

    def nested_virtualization(self) -> Finding:
        for module in ("kvm_intel", "kvm_amd"):
            loaded = (self._root / "sys/module" / module).is_dir()
            if loaded and self._read(f"sys/module/{module}/parameters/nested") not in ("N", "0"):
                return Finding(
                    "nested",
                    "warn",
                    f"{module} may allow nested virtualization. It is hidden from new guests, "
                    "but a guest that Firecracker saved with it still has it.",
                    f"Add {module}.nested=0 to the kernel's command line.",
                )
        if not (self._root / "sys/module").is_dir():
            return Finding("nested", "warn", "/sys/module cannot be read.", "Mount sysfs at /sys.")
        return Finding("nested", "ok", "KVM offers guests no virtualization of their own.")

    def swap(self) -> Finding:
        table = self._read("proc/swaps")
        if table is None:
            return Finding("swap", "warn", "/proc/swaps cannot be read.", "Make sure that there is no swap.")
        if areas := [line.split()[0] for line in table.splitlines()[1:]]:
            detail = f"Swap is on ({', '.join(areas)}), so guest memory and keys can reach a disk."
            return Finding("swap", "warn", detail, "Run `swapoff -a`, and remove swap from /etc/fstab.")
        return Finding("swap", "ok", "There is no swap.")

    def smt(self) -> Finding:
        active = self._read("sys/devices/system/cpu/smt/active")
        if active == "0":
            return Finding("smt", "ok", "No two hardware threads share a core.")
        state = "is on" if active else "may be on"
        detail = f"SMT {state}, which opens side channels between guests on one core."
        return Finding("smt", "warn", detail, "Add nosmt to the kernel's command line.")

    def page_merging(self) -> Finding:
        running, merged = (self._read(f"sys/kernel/mm/ksm/{name}") for name in ("run", "pages_shared"))
        left_out = (self._root / "sys/kernel/mm").is_dir() and not (self._root / "sys/kernel/mm/ksm").exists()
        if left_out or (running in ("0", "2") and merged == "0"):
            return Finding("page-merging", "ok", "Same-page merging is off.")
        detail = "Same-page merging is not known to be off. It lets a guest learn what another has in memory."
        return Finding(
            "page-merging", "warn", detail, "Run `echo 2 > /sys/kernel/mm/ksm/run`, and disable ksmtuned."
        )

    def processor_flaws(self) -> Finding:
        reports = sorted((self._root / "sys/devices/system/cpu/vulnerabilities").glob("*"))
        open_flaws = [
            report.name for report in reports if "Vulnerable" in (self._read(report) or "Vulnerable")
        ]
        if reports and not open_flaws:
            return Finding("processor-flaws", "ok", "The kernel reports none as unmitigated.")
        detail = (
            f"Not fully mitigated: {', '.join(open_flaws)}."
            if reports
            else "The kernel does not report on them."
        )
        remedy = "Update the microcode and the kernel, and do not boot with mitigations=off."
        return Finding("processor-flaws", "warn", detail, remedy)

    def jail_permissions(self) -> Finding:
        """Whoever can change the jailer, or a directory above a jail, is root at the next start."""
        paths = [self._state]
        with contextlib.suppress(NotSupported):
            found = release.find(self._settings.firecracker_dir)
            paths += [found.firecracker, found.jailer]
        every = dict.fromkeys(each for path in paths for each in (path, *path.parents))
        if exposed := [
            str(path) for path in every if _others_can_change(path, is_ancestor=path not in paths)
        ]:
            return Finding(
                "jail-permissions",
                "warn",
                f"Users other than root can change {', '.join(exposed)}.",
                "Keep the home and Firecracker in directories that root owns and only root can write.",
            )
        return Finding(
            "jail-permissions", "ok", "Only root can change the jails and the programs that run in them."
        )

    def disk_encryption(self) -> Finding:
        found = facts.disk_encryption(self._state, self._settings.disk_encryption_attestation)
        if found.status == "encrypted":
            return Finding("disk-encryption", "ok", found.detail)
        if found.status == "attested":
            return Finding("disk-encryption", "ok", f"Not seen from here, but attested: {found.detail}")
        return Finding(
            "disk-encryption",
            "warn",
            f"No encryption can be seen under {self._state}, where guests' working disks are.",
            "Put the home on LUKS, or vouch for a cloud disk with disk_encryption_attestation under [hostd].",
        )

    def disk_space(self) -> Finding:
        free = shutil.disk_usage(self._state).free
        detail = f"{free / (1 << 30):.1f} GiB are free under {self._state}."
        if free < _LOW_DISK_BYTES:
            return Finding("disk-space", "warn", detail, "Free some space, or use --home on a larger disk.")
        return Finding("disk-space", "ok", detail)

    def _read(self, path: str | Path) -> str | None:
        try:
            return (self._root / path).read_text().strip()
        except OSError:
            return None


def _others_can_change(path: Path, *, is_ancestor: bool) -> bool:
    found = path.stat()
    # In a sticky directory such as /tmp, others can add names but not replace root's.
    writable = found.st_mode & 0o022 and not (is_ancestor and found.st_mode & stat.S_ISVTX)
    return found.st_uid != 0 or bool(writable)
