"""What a machine must have before the daemons can run on it."""

import os
import platform
import shutil
import sys
from pathlib import Path

from stockade_deploy.errors import DeployError

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# Each program, and the Debian package that has it.
_PROGRAMS = {
    "qemu-system-x86_64": "qemu-system-x86",
    "nft": "nftables",
    "mke2fs": "e2fsprogs",
    "fusermount3": "fuse3",
    "mmdebstrap": "mmdebstrap",
    "tar2sqfs": "squashfs-tools-ng",
    "lz4": "lz4",
}
_DEVICES = {"/dev/net/tun": "tun", "/dev/fuse": "fuse"}
_CAPABILITIES = {"CAP_NET_ADMIN": 12, "CAP_SYS_ADMIN": 21}


def unsupported_system() -> str | None:
    if sys.platform == "linux" and platform.machine() == "x86_64":
        return None
    return (
        f"The services need Linux on x86-64, such as Debian 12 or 13, and this is {platform.system()} on "
        f"{platform.machine()}. From here you can use an install elsewhere: "
        "set STOCKADE_URL and STOCKADE_API_KEY."
    )


def missing_privileges() -> str | None:
    if os.geteuid() != 0:
        return (
            "The services need root, to make network namespaces, cgroups and jails. "
            "Run the same command with sudo."
        )
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    lacking = [name for name, bit in _CAPABILITIES.items() if not int(status["CapEff"], 16) >> bit & 1]
    if lacking:
        names = " and ".join(lacking)
        return f"Root lacks {names} here, as in a container. Use a host or a privileged container."
    return None


def missing_programs() -> str | None:
    search = f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}"
    missing = {name: package for name, package in _PROGRAMS.items() if not shutil.which(name, path=search)}
    if not missing:
        return None
    return (
        f"These programs are missing: {', '.join(missing)}. Run: apt-get install {' '.join(missing.values())}"
    )


def missing_devices() -> str | None:
    missing = {path: module for path, module in _DEVICES.items() if not Path(path).exists()}
    if not missing:
        return None
    return f"These devices are missing: {', '.join(missing)}. Run: modprobe -a {' '.join(missing.values())}"


def require_root() -> None:
    if problem := unsupported_system() or missing_privileges():
        raise DeployError(problem)


def require_all() -> None:
    require_root()
    if problems := [problem for problem in (missing_programs(), missing_devices()) if problem]:
        raise DeployError("\n".join(problems))
