"""The system calls that the os module lacks."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)

MS_RDONLY = 1
_MCL_CURRENT, _MCL_ONFAULT = 1, 4


def mount(device: str, path: str, filesystem: str, flags: int, options: str) -> None:
    arguments = (os.fsencode(device), os.fsencode(path), filesystem.encode())
    _checked(_libc.mount(*arguments, ctypes.c_ulong(flags), options.encode()), path)


def inotify_init() -> int:
    return _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), None)


def inotify_add_watch(fd: int, path: str, mask: int) -> int:
    return _checked(_libc.inotify_add_watch(fd, os.fsencode(path), mask), path)


def inotify_remove_watch(fd: int, watch: int) -> None:
    """The watch may be gone already, with its directory."""
    _libc.inotify_rm_watch(fd, watch)


def keep_resident() -> None:
    """Keeps the pages that this process has touched in memory, so that it answers while others thrash."""
    _checked(_libc.mlockall(_MCL_CURRENT | _MCL_ONFAULT), None)


def _checked(result: int, path: str | None) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), path)
    return result
