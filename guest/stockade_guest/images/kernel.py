"""Debian's cloud kernel, uncompressed, with the modules that a guest needs and a static BusyBox."""

import re
import shutil
import struct
from pathlib import Path

from stockade_guest.images import debian
from stockade_guest.images.cache import Entry
from stockade_guest.images.programs import ImageBuildError, Progress, run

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
_LZ4_MAGIC = b"\x02\x21\x4c\x18"


def kernel_parts(progress: Progress) -> Path:
    """A directory of `vmlinux`, `version`, `busybox` and `modules/`, whose names sort in loading order."""

    def build(out: Path) -> None:
        progress("Fetching the guest kernel")
        tree = out / "tree"
        debian.extract(_PACKAGES, tree, progress, out / debian.LISTING)
        (packed,) = tree.glob("boot/vmlinuz-*")
        (out / "vmlinux").write_bytes(_decompress(packed.read_bytes()))
        (out / "version").write_text(packed.name.removeprefix("vmlinuz-"))
        shutil.copy(tree / "bin/busybox", out)
        (out / "modules").mkdir()
        available = {_module_name(path.stem): path for path in tree.rglob("*.ko")}
        for position, module in enumerate(_in_loading_order(available)):
            shutil.copy(module, out / "modules" / f"{position:02}-{module.name}")
        shutil.rmtree(tree)

    return Entry("kernel", debian.SUITE, _PACKAGES, _MODULES).ensure(build)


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


def _in_loading_order(available: dict[str, Path]) -> list[Path]:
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

    for name in _MODULES:
        add(name)
    return ordered
