"""The lab host: an emulated machine that offers KVM and cgroup v2.

It sees this machine's files through a read-only share, writes to a disk that is thrown away, and has no
network device.
"""

import os
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from stockade_guest.images import debian
from stockade_guest.images.boot import cpio_archive
from stockade_guest.images.cache import Entry
from stockade_guest.images.programs import run as run_program
from stockade_guest.images.tsc import host_tsc_khz

CPUS = 1  # With two, the emulated kernel has panicked while it ran a guest.
# Debian's cloud kernel has no 9p.
_PACKAGES = ("linux-image-amd64", "busybox-static")
_KEPT_MODULES = (
    *("arch", "crypto", "fs", "lib", "net", "virt", "drivers/block", "drivers/crypto/ccp", "drivers/virtio"),
    *("drivers/net/tun.ko", "drivers/net/veth.ko", "drivers/net/dummy.ko"),
)
_BOOT_MODULES = ("crc32c_generic", "virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "ext4", "overlay")
# QEMU emulates AMD's virtualization, with nested paging, and not Intel's.
_CPU = "EPYC,+svm,+npt,check=off"
_DISK_BYTES = 64 << 30
_PASSED_ON = ("PATH", "PYTHONPATH", "HOME", "CI")
_JOB_UNIT = b"""[Service]
ExecStart=/lab/busybox sh /lab/main
StandardInput=tty
TTYPath=/dev/console
"""


def run(command, directory, variables, *, cpus, memory_mib, systemd=False):
    """Runs a command in the lab host, with its output on ours, and returns its exit status.

    With `systemd`, this machine's systemd is the first process there, and the command is its one service.
    """
    kernel = Entry("lab-kernel", debian.SUITE, _PACKAGES, _KEPT_MODULES).ensure(_fetch_kernel)
    inherited = {name: os.environ[name] for name in os.environ if name in _PASSED_ON or "STOCKADE_" in name}
    environment = inherited | variables | {"TMPDIR": "/lab/tmp", "LANG": "C.UTF-8", "TERM": "dumb"}
    job = shlex.join(["env", "-i", "-C", str(directory), *map("=".join, environment.items()), *command])
    with tempfile.TemporaryDirectory(prefix="stockade-lab-", dir="/var/tmp") as name:
        scratch = Path(name)
        (scratch / "initramfs").write_bytes(_initramfs(kernel, job, systemd))
        with (scratch / "disk").open("wb") as disk:
            disk.truncate(_DISK_BYTES)
        lazy = "lazy_itable_init=1,nodiscard"
        run_program("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-E", lazy, scratch / "disk")
        qemu = _qemu(kernel, scratch, cpus, memory_mib)
        subprocess.run(qemu, stdin=subprocess.DEVNULL, check=True)
        status = (scratch / "status").read_text().strip()
    if not status.isdigit():
        sys.exit("The lab host stopped before its command had ended.")
    return int(status)


def _qemu(kernel, scratch, cpus, memory_mib):
    arguments = "console=ttyS0 loglevel=3 panic=-1 mitigations=off nowatchdog norandmaps"
    # Under load, the kernel cannot calibrate its clock against emulated timers.
    arguments += f" tsc_early_khz={host_tsc_khz()} tsc=reliable no_timer_check"
    return [
        *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot", "-machine", "q35"),
        *("-accel", "tcg", "-cpu", _CPU, "-smp", str(cpus), "-m", str(memory_mib)),
        *("-kernel", kernel / "vmlinuz", "-initrd", scratch / "initramfs", "-append", arguments),
        *("-serial", "stdio", "-serial", f"file:{scratch / 'status'}"),
        *("-drive", f"file={scratch / 'disk'},format=raw,if=virtio,cache=unsafe,discard=unmap"),
        *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
    ]


def _initramfs(kernel, job, systemd):
    (modules,) = (kernel / "modules").iterdir()
    needs = dict(line.split(":") for line in (modules / "modules.dep").read_text().splitlines())
    ordered = {}
    for name in _BOOT_MODULES:
        path = next(path for path in needs if Path(path).stem == name)
        ordered |= dict.fromkeys([*reversed(needs[path].split()), path])
    program, data = stat.S_IFREG | 0o755, stat.S_IFREG | 0o644
    return cpio_archive(
        [
            ("init", program, Path(__file__).with_name("init.sh").read_bytes()),
            ("busybox", program, (kernel / "busybox").read_bytes()),
            ("job", data, job.encode()),
            ("modules-path", data, os.fsencode(kernel / "modules")),
            *([("lab.service", data, _JOB_UNIT)] if systemd else []),
            *((f"{n:02}.ko", data, (modules / path).read_bytes()) for n, path in enumerate(ordered)),
        ]
    )


def _fetch_kernel(out):
    tree = out / "tree"
    debian.extract(_PACKAGES, tree, print)
    (image,) = tree.glob("boot/vmlinuz-*")
    version = image.name.removeprefix("vmlinuz-")
    shutil.copy(image, out / "vmlinuz")
    shutil.copy(tree / "bin/busybox", out)
    modules = tree / "lib/modules" / version
    for module in list(modules.rglob("*.ko")):
        if not any(module.is_relative_to(modules / "kernel" / kept) for kept in _KEPT_MODULES):
            module.unlink()
    run_program("chroot", tree, "/sbin/depmod", version)
    (out / "modules").mkdir()
    modules.rename(out / "modules" / version)
    shutil.rmtree(tree)
