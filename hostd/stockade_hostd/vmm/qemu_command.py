"""QEMU's command line. Every file arrives as a descriptor, so the VMM needs access to no directory."""

import os
import shlex
import socket
from contextlib import ExitStack
from pathlib import Path

from stockade_hostd.vmm.protocol import CONSOLE_LIMIT_BYTES, Disk, MachineSpec, Workspace
from stockade_services import guest_network

AGENT_PORT_NAME = "org.stockade.agent"
TRANSLATION_CACHE_MIB = 128
# x86-64-v2, which current libraries expect, and nothing that is slower emulated than done without.
# Without `arat` an idle guest keeps its periodic tick, which costs 4% of a core.
EMULATED_CPU = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+cx16,+aes,+pclmulqdq,+rdrand,+arat,-svm"
# Nested virtualization would open a large part of KVM to the guest.
KVM_CPU = "host,vmx=off,svm=off"
# The guest finds the transports from the last to the first.
_LAST_TRANSPORT = 23
_SANDBOX = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"
_MACHINE = "microvm,acpi=on,rtc=on,pcie=off,usb=off,memory-backend=ram,suppress-vmdesc=on"


class QemuCommand(ExitStack):
    """The arguments, and the descriptors that they name. Leaving the block closes hostd's own copies."""

    def __init__(self, binary: str, kvm: bool) -> None:
        super().__init__()
        self.descriptors: list[int] = []
        self._kvm = kvm
        self._devices = 0
        self._arguments = [binary, "-nodefaults", "-no-user-config", "-display", "none", "-S"]
        self.add("-machine", _MACHINE, "-sandbox", _SANDBOX, "-global", "virtio-mmio.force-legacy=off")
        # A guest that stops is held, so that its last words can be read before the VMM is killed.
        self.add("-action", "reboot=shutdown,shutdown=pause")
        self.add("-global", "migration.send-configuration=off")
        if kvm:
            self.add("-accel", "kvm", "-cpu", KVM_CPU)
        else:
            self.add("-accel", f"tcg,tb-size={TRANSLATION_CACHE_MIB}", "-cpu", EMULATED_CPU)
            self.add("-machine", "pit=off")  # The guest does not use it, and it wakes QEMU 36 times a second.

    def add(self, *arguments: str) -> None:
        self._arguments.extend(arguments)

    def give(self, descriptor: int) -> int:
        self.callback(os.close, descriptor)
        self.descriptors.append(descriptor)
        return descriptor

    def give_file(self, path: Path) -> str:
        return fd_path(self.give(os.open(path, os.O_PATH)))

    def add_memory(self, path: str, memory_mib: int, *, shared: bool) -> None:
        options = f"size={memory_mib}M,mem-path={path},share={'on' if shared else 'off'},dump=off,merge=off"
        self.add("-m", str(memory_mib), "-object", f"memory-backend-file,id=ram,{options}")

    def add_devices(self, spec: MachineSpec) -> None:
        workspace, network = spec.workspace, spec.network
        self.add("-name", f"stockade-{workspace.id}", "-smp", str(spec.vcpus))
        self.add("-chardev", f"ringbuf,id=console,size={CONSOLE_LIMIT_BYTES}", "-serial", "chardev:console")
        self._add_socket("monitor", monitor_socket(workspace))
        self.add("-mon", "chardev=monitor,mode=control")
        for disk in spec.disks:
            self._add_disk(disk, workspace.uid)
        self.add("-netdev", f"tap,id=net,fd={self.give(guest_network.open_tap(network.namespace))}")
        self._add_device(f"virtio-net-device,netdev=net,mac={network.guest_mac}")
        self._add_socket("agent", agent_socket(workspace))
        self._add_device("virtio-serial-device,max_ports=2")
        self.add("-device", f"virtserialport,chardev=agent,name={AGENT_PORT_NAME}")

    def confined(self, workspace: Workspace) -> list[str]:
        """The command that joins the cgroup, gives up root for good, and only then becomes QEMU."""
        joins = "".join(f"echo 0 > {shlex.quote(str(path))} && " for path in workspace.cgroup.entrances)
        kvm_group = os.stat("/dev/kvm").st_gid if self._kvm else 0
        return [
            *("/bin/sh", "-c", joins + 'exec "$@"', "sh"),
            *("setpriv", f"--reuid={workspace.uid}", f"--regid={workspace.uid}"),
            f"--groups={kvm_group}" if kvm_group else "--clear-groups",
            *("--no-new-privs", "--inh-caps=-all", "--bounding-set=-all"),
            *self._arguments,
        ]

    def _add_device(self, device: str) -> None:
        self.add("-device", f"{device},bus=virtio-mmio-bus.{_LAST_TRANSPORT - self._devices}")
        self._devices += 1

    def _add_disk(self, disk: Disk, uid: int) -> None:
        if not disk.read_only:
            os.chown(disk.path, uid, uid)
        access = f"read-only={'on' if disk.read_only else 'off'},discard=unmap"
        file = f"filename={self.give_file(disk.path)},locking=off"
        self.add("-blockdev", f"driver=file,node-name={disk.name}-file,{file},{access}")
        self.add("-blockdev", f"driver=raw,node-name={disk.name},file={disk.name}-file,{access}")
        self._add_device(f"virtio-blk-device,drive={disk.name},werror=report")

    def _add_socket(self, name: str, path: Path) -> None:
        """Listening before QEMU starts lets hostd connect at once, with no polling."""
        with socket.socket(socket.AF_UNIX) as listener:
            path.unlink(missing_ok=True)
            listener.bind(str(path))
            listener.listen()
            self.add("-chardev", f"socket,id={name},fd={self.give(listener.detach())},server=on,wait=off")


def fd_path(descriptor: int) -> str:
    """Opening this checks the file's own permissions, and not those of the directories above it."""
    return f"/proc/self/fd/{descriptor}"


def monitor_socket(workspace: Workspace) -> Path:
    return workspace.run_directory / "qmp"


def agent_socket(workspace: Workspace) -> Path:
    return workspace.run_directory / "agent"


def kernel_arguments(kvm: bool) -> str:
    common = "console=ttyS0 reboot=t i8042.noaux i8042.nokbd i8042.nopnp"
    # An emulated CPU does not speculate. With random addresses, QEMU translates every program anew each time
    # that it runs, which triples the cost of a short command.
    return common if kvm else f"{common} mitigations=off norandmaps nowatchdog"
