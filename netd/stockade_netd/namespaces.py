"""Network namespaces, each kept alive by a bind mount so that it outlives netd."""

import os
from pathlib import Path

from stockade_netd import syscalls
from stockade_services.guest_network import entered

_OWN = "/proc/thread-self/ns/net"


def create(path: Path, sysctls: dict[str, int]) -> None:
    """Makes an empty namespace without IPv6. `sysctls` are named by their paths under /proc/sys/net."""
    path.touch(0o600, exist_ok=False)
    with entered(_OWN):  # Brings the thread back from the namespace that it is about to make.
        syscalls.unshare_network()
        syscalls.bind_mount(_OWN, path)
        if Path("/proc/sys/net/ipv6").exists():
            sysctls = {**sysctls, "ipv6/conf/all/disable_ipv6": 1, "ipv6/conf/default/disable_ipv6": 1}
        for name, value in sysctls.items():
            Path("/proc/sys/net", name).write_text(str(value))


def exists(path: Path) -> bool:
    try:
        return path.stat().st_dev == os.stat(_OWN).st_dev
    except FileNotFoundError:
        return False


def destroy(path: Path) -> None:
    """The kernel frees the namespace, and all that is in it, once no process or socket is left there."""
    if exists(path):
        syscalls.unmount(path)
    path.unlink(missing_ok=True)
