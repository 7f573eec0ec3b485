"""The kernel, initramfs and agent disk that every guest boots with, on either VMM."""

import hashlib
import os
import shutil
import stat
from dataclasses import dataclass, field
from pathlib import Path

from stockade_guest.images import debian
from stockade_guest.images.cache import Entry
from stockade_guest.images.disks import make_agent_disk
from stockade_guest.images.interpreter import (
    LIBRARY,
    MOUNT_POINT,
    PYTHON,
    compile_bytecode,
    interpreter_tree,
)
from stockade_guest.images.kernel import ON_DEMAND_MODULES, kernel_parts
from stockade_guest.images.manifest import FileDigest
from stockade_guest.images.packages import Inventory, dpkg_packages
from stockade_guest.images.programs import Progress, silent
from stockade_guest.images.tsc import host_tsc_khz
from stockade_services import guest_network

BOOT_MARKER = "stockade-booted"

_PAGE_BYTES = 4096
_PACKAGE = Path(__file__).parent.parent
_LAUNCHER = f"""#!{MOUNT_POINT}/busybox sh
exec {MOUNT_POINT}/lib/ld-linux-x86-64.so.2 --inhibit-cache --library-path {MOUNT_POINT}/lib \\
    {MOUNT_POINT}/bin/{PYTHON} -I -S -X utf8 "$@"
"""


@dataclass(frozen=True)
class BootArtifacts:
    kernel: Path
    initramfs: Path
    agent_disk: Path
    kernel_version: str
    digest: str
    """Covers the content of all three files."""
    inventory: Inventory = field(default_factory=Inventory, compare=False)


def kernel_arguments(*, emulated: bool = False, self_test: bool = False) -> str:
    """What both drivers pass. A self-test needs no drives: it prints BOOT_MARKER and reboots."""
    common = "quiet panic=-1 random.trust_cpu=on cryptomgr.notests audit=0"
    # Each would wake an idle guest every second or oftener. Compaction also unshares the pages that it moves.
    common += " sysctl.vm.stat_interval=60 sysctl.vm.compaction_proactiveness=0"
    if emulated:
        # Under emulation the kernel's own calibration against the PIT fails, and the boot then hangs.
        common += f" tsc_early_khz={host_tsc_khz()} tsc=reliable no_timer_check"
    network = (
        f"stockade.address={guest_network.GUEST_ADDRESS}/{guest_network.PREFIX_LENGTH} "
        f"stockade.gateway={guest_network.GATEWAY_ADDRESS} stockade.resolver={guest_network.RESOLVER_ADDRESS}"
    )
    return f"{common} {network}" + (" stockade.self_test" if self_test else "")


def boot_artifacts(progress: Progress = silent) -> BootArtifacts:
    """Only the first call on a machine needs a network; a changed agent or init is repacked offline."""
    parts = kernel_parts(progress)
    initramfs = _initramfs(parts)
    interpreter = interpreter_tree(progress)
    agent = _agent_disk(parts, interpreter)
    digests = (initramfs / "digests").read_bytes() + (agent / "digests").read_bytes()
    return BootArtifacts(
        kernel=parts / "vmlinux",
        initramfs=initramfs / "initramfs.cpio",
        agent_disk=agent / "agent.ext4",
        kernel_version=(parts / "version").read_text(),
        digest=hashlib.sha256(digests).hexdigest(),
        inventory=_inventory(parts, interpreter),
    )


def _inventory(parts: Path, interpreter: Path) -> Inventory:
    """The Debian packages that the kernel, BusyBox and the agent's interpreter were taken from."""
    inventory = Inventory(os="debian", os_version=debian.RELEASE)
    for part, directory, taken in (
        ("kernel", parts, ("linux-image-", "busybox")),
        ("interpreter", interpreter, ("python", "lib", "zlib")),
    ):
        if (listing := directory / debian.LISTING).exists():
            inventory.packages += [p for p in dpkg_packages(listing.read_text()) if p.name.startswith(taken)]
        else:  # The first release kept no list.
            inventory.unread.append(part)
    return inventory


def _initramfs(parts: Path) -> Path:
    init = (_PACKAGE / "images/init.sh").read_text()

    def build(out: Path) -> None:
        members = [
            ("init", stat.S_IFREG | 0o755, init.encode()),
            ("busybox", stat.S_IFREG | 0o755, (parts / "busybox").read_bytes()),
            # Not on the agent's disk: a sandbox that boots again keeps that, and may get a newer kernel.
            (ON_DEMAND_MODULES, stat.S_IFREG | 0o644, (parts / ON_DEMAND_MODULES).read_bytes()),
            ("modules", stat.S_IFDIR | 0o755, b""),
        ]
        for module in sorted((parts / "modules").iterdir()):
            members.append((f"modules/{module.name}", stat.S_IFREG | 0o644, module.read_bytes()))
        archive = cpio_archive(members)
        # QEMU loads it on a page boundary, ending in the last page of RAM, where its firmware puts the ACPI
        # tables. Only with a whole number of pages is that page left alone.
        (out / "initramfs.cpio").write_bytes(archive + bytes(-len(archive) % _PAGE_BYTES))
        _write_digests(out, parts / "vmlinux", out / "initramfs.cpio")

    return Entry("initramfs", _identity(parts), init, _PAGE_BYTES).ensure(build)


def _agent_disk(parts: Path, interpreter: Path) -> Path:
    sources = {
        str(path.relative_to(_PACKAGE)): path.read_bytes()
        for path in (_PACKAGE / "__init__.py", *(_PACKAGE / "agent").rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }

    def build(out: Path) -> None:
        tree = out / "tree"
        shutil.copytree(interpreter, tree, copy_function=os.link)
        shutil.copy(parts / "busybox", tree)
        (tree / "python").write_text(_LAUNCHER)
        (tree / "python").chmod(0o755)
        package = tree / LIBRARY / _PACKAGE.name
        for name, content in sources.items():
            (package / name).parent.mkdir(parents=True, exist_ok=True)
            (package / name).write_bytes(content)
        compile_bytecode(tree, package)
        for path in tree.rglob("*"):  # Any user in the guest may run this interpreter.
            path.chmod(0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644)
        make_agent_disk(out / "agent.ext4", tree)
        shutil.rmtree(tree)
        _write_digests(out, out / "agent.ext4")

    digests = {name: hashlib.sha256(content).hexdigest() for name, content in sources.items()}
    return Entry("agent-disk", _identity(parts), interpreter.name, _LAUNCHER, digests).ensure(build)


def _identity(parts: Path) -> str:
    """Differs when the kernel is fetched anew, so that no initramfs holds another kernel's modules."""
    return f"{parts.name} {(parts / 'version').read_text()} {(parts / 'vmlinux').stat().st_size}"


def _write_digests(out: Path, *files: Path) -> None:
    (out / "digests").write_text("".join(f"{FileDigest.of(file).sha256}  {file.name}\n" for file in files))


def cpio_archive(members: list[tuple[str, int, bytes]]) -> bytes:
    """Pack (name, mode, content) in the "newc" format, the one that the kernel unpacks."""
    archive = bytearray()
    for inode, (name, mode, content) in enumerate([*members, ("TRAILER!!!", 0, b"")], start=1):
        path = name.encode() + b"\0"
        fields = (inode, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(path), 0)
        for part in (b"070701" + b"".join(b"%08X" % value for value in fields) + path, content):
            archive += part
            archive += bytes(-len(archive) % 4)
    return bytes(archive)
