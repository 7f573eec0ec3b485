"""Picks the strongest driver that works on this machine."""

import hashlib
from pathlib import Path

from stockade_hostd.settings import HostdSettings
from stockade_hostd.vmm import emulation, kvm
from stockade_hostd.vmm.firecracker.driver import FirecrackerDriver
from stockade_hostd.vmm.protocol import Driver
from stockade_hostd.vmm.qemu import QemuDriver
from stockade_hostd.vmm.trial import trial_boot
from stockade_services.config import ConfigError
from stockade_services.errors import NotSupported
from stockade_services.home import Home
from stockade_services.logs import get_logger

log = get_logger()

PREFERENCE = ("firecracker", "qemu-kvm", "qemu-emulated")


async def choose_driver(settings: HostdSettings, home: Home, *, starts_guests: bool = True) -> Driver:
    """A pinned driver never falls back: if it does not work, hostd does not start."""
    reasons = []
    for name in PREFERENCE if settings.driver == "auto" else (settings.driver,):
        try:
            return await _working(name, settings, home, starts_guests)
        except NotSupported as refusal:
            log.warning("driver passed over", driver=name, reason=refusal.message)
            reasons.append(f"{name}: {refusal.message}")
    if settings.driver != "auto":
        raise ConfigError(f"The driver is pinned, and cannot be used. {reasons[0]} See `stockade doctor`.")
    raise ConfigError(" ".join(["No driver can be used.", *reasons, "See `stockade doctor`."]))


async def _working(name: str, settings: HostdSettings, home: Home, starts_guests: bool) -> Driver:
    if name == "qemu-emulated":
        if reason := emulation.objection(settings, starts_guests=starts_guests):
            raise NotSupported(reason)
        return await QemuDriver.probe(settings.qemu, kvm=False)
    if reason := kvm.objection():
        raise NotSupported(f"It needs KVM, and {reason}.")
    driver: Driver
    if name == "firecracker":
        driver = await FirecrackerDriver.probe(settings.firecracker_dir, settings.firecracker_limits)
    else:
        driver = await QemuDriver.probe(settings.qemu, kvm=True)
    # Once for each boot of the host. A later trial that timed out under load would strand running guests.
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    proof = hashlib.sha256(f"{boot} {driver.identity}".encode()).hexdigest()
    passed = emulation.passed_trial(home)
    if not passed.exists() or passed.read_text() != proof:
        await trial_boot(driver, home, settings.boot_timeout_seconds / 4)
        home.state("hostd")
        passed.write_text(proof)
    return driver
