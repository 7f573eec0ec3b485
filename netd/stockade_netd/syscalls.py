"""The privileged calls that Python does not wrap."""

import ctypes
import os
from pathlib import Path

from stockade_services.guest_network import CLONE_NEWNET

_MS_NOSUID, _MS_NODEV, _MS_NOEXEC, _MS_BIND = 2, 4, 8, 0x1000
_MNT_DETACH = 2
_libc = ctypes.CDLL(None, use_errno=True)


def unshare_network() -> None:
    _check(_libc.unshare(CLONE_NEWNET), "make a network namespace")


def bind_mount(source: str, target: Path) -> None:
    _check(_libc.mount(source.encode(), bytes(target), None, _MS_BIND, None), f"mount {target}")


def mount_tmpfs(target: Path) -> None:
    flags = _MS_NOSUID | _MS_NODEV | _MS_NOEXEC
    _check(_libc.mount(b"stockade-netd", bytes(target), b"tmpfs", flags, b"mode=0700"), f"mount {target}")


def unmount(target: Path) -> None:
    _check(_libc.umount2(bytes(target), _MNT_DETACH), f"unmount {target}")


def _check(result: int, action: str) -> None:
    if result != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"cannot {action}: {os.strerror(code)}")
