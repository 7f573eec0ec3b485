"""Debian's cloud kernel, uncompressed, with the modules that a guest needs and a static BusyBox."""

import re
import shutil
import struct
import tarfile
from collections.abc import Iterable
from pathlib import Path

from stockade_guest.images import debian
from stockade_guest.images.cache import Entry
from stockade_guest.images.interpreter import MOUNT_POINT
from stockade_guest.images.programs import ImageBuildError, Progress, run
from stockade_guest.images.squashfs import packing

_PACKAGES = ("linux-image-cloud-amd64", "busybox-static")
_MODULES = (
    "virtio_mmio",
    "virtio-rng",
    "virtio_blk",
    "virtio_net",
    "virtio_console",
    "virtio_balloon",
    "vmw_vsock_virtio_transport",
    "overlay",
    "squashfs",
    "loop",
)
# What containers, VPN clients and FUSE need. The kernel loads each at its first use.
_ON_DEMAND = (
    "drivers/net/dummy.ko",
    "drivers/net/*vlan.ko",
    "drivers/net/ipvlan/ipvlan.ko",
    "drivers/net/tun.ko",
    "drivers/net/veth.ko",
    "drivers/net/vxlan/*.ko",
    "drivers/net/wireguard/*.ko",
    "crypto/crc32c_generic.ko",
    "fs/binfmt_misc.ko",
    "fs/fuse/fuse.ko",
    "net/*/*_diag.ko",
    "net/bridge/*.ko",
    "net/ipv[46]/netfilter/*.ko",
    "net/netfilter/**/*.ko",
    "net/sched/sch_netem.ko",
    "net/xfrm/xfrm_user.ko",
)
ON_DEMAND_MODULES = "modules.squashfs"
_LZ4_MAGIC = b"\x02\x21\x4c\x18"


def kernel_parts(progress: Progress) -> Path:
    """A directory of `vmlinux`, `version`, `busybox`, ON_DEMAND_MODULES and the `modules/` of the boot.

    The names in `modules/` sort in loading order.
    """

    def build(out: Path) -> None:
        progress("Fetching the guest kernel")
        tree = out / "tree"
        debian.extract(_PACKAGES, tree, progress, out / debian.LISTING)
        (packed,) = tree.glob("boot/vmlinuz-*")
        (out / "vmlinux").write_bytes(_decompress(packed.read_bytes()))
        (out / "version").write_text(packed.name.removeprefix("vmlinuz-"))
        shutil.copy(tree / "bin/busybox", out)
        (out / "modules").mkdir()
        (modules,) = tree.glob("lib/modules/*")
        for position, module in enumerate(_in_loading_order(modules, _MODULES)):
            shutil.copy(module, out / "modules" / f"{position:02}-{module.name}")
        _pack_on_demand(tree, modules, out / ON_DEMAND_MODULES)
        shutil.rmtree(tree)

    return Entry("kernel", debian.SUITE, _PACKAGES, _MODULES, _ON_DEMAND).ensure(build)


def _pack_on_demand(tree: Path, modules: Path, packed: Path) -> None:
    """Makes the guest's /lib/modules/VERSION, with the indexes of both BusyBox's modprobe and kmod's."""
    wanted = [path.stem for pattern in _ON_DEMAND for path in modules.glob(f"kernel/{pattern}")]
    for unwanted in set(modules.rglob("*.ko")) - set(_in_loading_order(modules, (*_MODULES, *wanted))):
        unwanted.unlink()
    run("chroot", tree, "/sbin/depmod", modules.name)
    (modules / "modprobe").symlink_to(f"{MOUNT_POINT}/busybox")
    # It stays in the guest's memory, so its size counts for more than its speed.
    with packing(packed, compressor="zstd") as stream, tarfile.open(fileobj=stream, mode="w|") as archive:
        for path in sorted(modules.iterdir()):
            archive.add(path, path.name)


def _decompress(bzimage: bytes) -> bytes:
    """Take the ELF kernel out of a bzImage, by the header of Linux's x86 boot protocol."""
    offset, length = struct.unpack_from("<II", bzimage, 0x248)
    start = (bzimage[0x1F1] + 1) * 512 + offset
    payload = bzimage[start : start + length - 4]  # The last four bytes are the unpacked size.
    if not payload.startswith(_LZ4_MAGIC):
        raise ImageBuildError("Debian's kernel is not compressed with LZ4, so it cannot be unpacked.")
    return run("lz4", "-d", "-c", stdin=payload)


def _module_name(name: str) -> str:
    return name.replace("-", "_")


def _in_loading_order(modules: Path, names: Iterable[str]) -> list[Path]:
    """These modules, each after those that it needs."""
    available = {_module_name(path.stem): path for path in modules.rglob("*.ko")}
    ordered: list[Path] = []

    def add(name: str) -> None:
        path = available.get(_module_name(name))
        if path is None:
            raise ImageBuildError(f"Debian's kernel has no module {name}.")
        if path in ordered:
            return
        depends = re.search(rb"\0depends=([\w,-]+)\0", path.read_bytes())
        for dependency in depends[1].decode().split(",") if depends else ():
            add(dependency)
        ordered.append(path)

    for name in names:
        add(name)
    return ordered
