"""This host as the gateway and the audit log see it."""

import os
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata

from stockade_hostd.host import facts
from stockade_hostd.host.admission import Admission
from stockade_hostd.host.cgroups import CgroupTree
from stockade_hostd.host.layout import Layout
from stockade_hostd.images.bakes import Bakes
from stockade_hostd.settings import HostdSettings
from stockade_hostd.vmm import compatibility
from stockade_hostd.vmm.protocol import Driver
from stockade_protos.host.v1 import host_pb2
from stockade_services.events import new_event, system_caller
from stockade_services.outbox import Outbox

EMULATION_WARNING = (
    "Guests run under QEMU's software emulation, which is slow and is not a security boundary. "
    "Run untrusted code only on a host with hardware KVM."
)


class Host:
    def __init__(
        self,
        settings: HostdSettings,
        layout: Layout,
        driver: Driver,
        admission: Admission,
        bakes: Bakes,
        outbox: Outbox,
    ) -> None:
        self.id = layout.host_id()
        self._settings = settings
        self._layout = layout
        self._identity = identity = driver.identity
        names = (compatibility.family, compatibility.exact)
        self._restores = [name(vmm) for vmm in (identity, *driver.earlier) for name in names]
        self._support_ends = {version: day.isoformat() for version, day in driver.support_ends.items()}
        self._admission = admission
        self._bakes = bakes
        self._outbox = outbox
        self._encryption = facts.disk_encryption(layout.state, settings.disk_encryption_attestation)
        self.warnings = [EMULATION_WARNING] if identity.boundary == "qemu-emulated" else []
        if (ends := driver.support_ends.get(identity.version)) and ends < datetime.now(UTC).date():
            self.warnings.append(f"Support for Firecracker {identity.version} ended on {ends}.")
        if facts.swap() == "unencrypted":
            self.warnings.append("This host has unencrypted swap, which guest memory in transit could reach.")

    def describe(self) -> host_pb2.Host:
        host = host_pb2.Host(
            id=self.id,
            name=self._settings.name,
            boundary=self._identity.boundary,
            vmm_version=self._identity.version,
            baked_generations=self._bakes.generations(),
            disk_encryption=self._encryption.status,
            warnings=self.warnings,
            compatibility=self._restores[0],
            restores=self._restores,
        )
        host.MergeFrom(self._admission.room())
        return host

    async def report(self, name: str) -> None:
        """Records the host's facts as they are now."""
        room, clock, swap = self._admission.room(), facts.clock(), facts.swap()
        details = {
            "name": self._settings.name,
            "version": _version(),
            "boundary": self._identity.boundary,
            "vmm_version": self._identity.version,
            "vmm_support_ends": self._support_ends,
            "cpu": self._identity.cpu,
            "host_kernel": os.uname().release,
            "cgroup_version": CgroupTree(self._layout.cgroup_parent).version,
            "disk_encryption": asdict(self._encryption),
            "swap": swap != "off",
            "swap_encrypted": swap == "encrypted",
            "tmpfs_noswap": not self._layout.run_can_swap,
            "clock_synchronized": clock.synchronised,
            "clock_max_error_ms": clock.max_error_ms,
            "vcpus": room.vcpus,
            "memory_mib": room.memory_mib,
            "sandboxes": room.sandboxes,
        }
        event = new_event(
            name, system_caller("hostd"), action="host.report", resource=("host", self.id), details=details
        )
        event.host, event.isolation.boundary = self.id, self._identity.boundary
        await self._outbox.post(event)


def _version() -> str:
    try:
        return metadata.version("stockade")
    except metadata.PackageNotFoundError:
        return "unknown"
