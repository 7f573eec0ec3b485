"""The API requests that set a machine up. Firecracker refuses any field that it does not know."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from stockade_hostd.vmm.firecracker import jail
from stockade_hostd.vmm.firecracker.limits import RateLimits
from stockade_hostd.vmm.protocol import MachineSpec

GUEST_CID = 3
# These replace Firecracker's defaults. A reboot through the keyboard controller is what ends the process.
_KERNEL_ARGUMENTS = (
    "console=ttyS0 8250.nr_uarts=1 reboot=k i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce"
)
_INTERFACE = "eth0"
# VMX and SVM, as a CPUID leaf and a bit of its ECX. With them, a guest could reach KVM's nested code.
_NESTED_VIRTUALIZATION = ((0x1, 5), (0x80000001, 2))


class Request(NamedTuple):
    method: str
    path: str
    body: dict[str, Any] | None = None


DESCRIBE = Request("GET", "/")
START = Request("PUT", "/actions", {"action_type": "InstanceStart"})
PAUSE = Request("PATCH", "/vm", {"state": "Paused"})
RESUME = Request("PATCH", "/vm", {"state": "Resumed"})


def boot(spec: MachineSpec, arguments: str, limits: RateLimits) -> Iterator[Request]:
    yield Request("PUT", "/machine-config", {"vcpu_count": spec.vcpus, "mem_size_mib": spec.memory_mib})
    yield Request("PUT", "/cpu-config", {"cpuid_modifiers": [_hide(*bit) for bit in _NESTED_VIRTUALIZATION]})
    source = {"kernel_image_path": jail.KERNEL, "initrd_path": jail.INITRAMFS}
    yield Request("PUT", "/boot-source", source | {"boot_args": f"{_KERNEL_ARGUMENTS} {arguments}"})
    for disk in spec.disks:
        drive = {
            "path_on_host": jail.disk(disk.name),
            "is_root_device": False,
            "is_read_only": disk.read_only,
            # The default, Unsafe, offers the guest no flush.
            "cache_type": "Unsafe" if disk.read_only else "Writeback",
        }
        yield Request("PUT", f"/drives/{disk.name}", _drive_limits(disk.name, limits) | drive)
    tap = {"host_dev_name": spec.network.tap, "guest_mac": spec.network.guest_mac}
    yield Request("PUT", f"/network-interfaces/{_INTERFACE}", _interface_limits(limits) | tap)
    yield Request("PUT", "/vsock", {"guest_cid": GUEST_CID, "uds_path": jail.VSOCK})
    yield Request("PUT", "/entropy", {"rate_limiter": _limiter(1, 1000)})


def restore(spec: MachineSpec, limits: RateLimits) -> Iterator[Request]:
    memory = {"backend_type": "File", "backend_path": jail.MEMORY}
    yield Request(
        "PUT",
        "/snapshot/load",
        {
            "snapshot_path": jail.STATE,
            "mem_backend": memory,
            "network_overrides": [{"iface_id": _INTERFACE, "host_dev_name": spec.network.tap}],
            "resume_vm": False,
        },
    )
    # The saved state has the limits of the day that it was baked.
    for disk in spec.disks:
        yield Request("PATCH", f"/drives/{disk.name}", _drive_limits(disk.name, limits))
    yield Request("PATCH", f"/network-interfaces/{_INTERFACE}", _interface_limits(limits))


def save(memory_path: str) -> Request:
    body = {"snapshot_type": "Full", "snapshot_path": jail.SAVED_STATE, "mem_file_path": memory_path}
    return Request("PUT", "/snapshot/create", body)


def reopen_disk(name: str) -> Request:
    return Request("PATCH", f"/drives/{name}", {"drive_id": name, "path_on_host": jail.disk(name)})


def _hide(leaf: int, bit: int) -> dict[str, Any]:
    bitmap = f"0b{'x' * (31 - bit)}0{'x' * bit}"
    modifiers = [{"register": "ecx", "bitmap": bitmap}]
    return {"leaf": hex(leaf), "subleaf": "0x0", "flags": 0, "modifiers": modifiers}


def _drive_limits(name: str, limits: RateLimits) -> dict[str, Any]:
    limiter = _limiter(limits.disk_mib_per_second, limits.disk_operations_per_second)
    return {"drive_id": name, "rate_limiter": limiter}


def _interface_limits(limits: RateLimits) -> dict[str, Any]:
    limiter = _limiter(limits.network_mib_per_second, limits.network_packets_per_second)
    return {"iface_id": _INTERFACE, "rx_rate_limiter": limiter, "tx_rate_limiter": limiter}


def _limiter(mib_per_second: int, operations_per_second: int) -> dict[str, Any]:
    return {
        "bandwidth": {"size": mib_per_second << 20, "refill_time": 1000},
        "ops": {"size": operations_per_second, "refill_time": 1000},
    }
