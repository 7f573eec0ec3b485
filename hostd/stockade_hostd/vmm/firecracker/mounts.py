"""Mounts that only one jail ever sees, so that none can be left behind on the host."""

import asyncio
import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_CLONE_NEWNS = 0x20000
_READ_ONLY, _NO_SUID, _NO_DEVICES, _NO_EXEC, _REMOUNT = 0x1, 0x2, 0x4, 0x8, 0x20
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_libc = ctypes.CDLL(None, use_errno=True)


async def in_private_namespace(work: Callable[[], T]) -> T:
    """Runs `work` on a thread with a mount namespace of its own, which its children inherit."""

    def enter_and_work() -> T:
        _check(_libc.unshare(_CLONE_NEWNS), "a new mount namespace")
        _mount(None, Path("/"), _SLAVE | _RECURSIVE)
        return work()

    # Never a shared pool: the thread stays in the namespace until it ends.
    thread = ThreadPoolExecutor(1, "jail")
    try:
        return await asyncio.get_running_loop().run_in_executor(thread, enter_and_work)
    finally:
        thread.shutdown(wait=False)


def bind(source: Path, target: Path, *, read_only: bool) -> None:
    if source.is_dir():
        target.mkdir()
    else:
        target.touch(exist_ok=False)
    _mount(source, target, _BIND)
    _mount(None, target, _BIND | _REMOUNT | _NO_SUID | _NO_DEVICES | _NO_EXEC | _READ_ONLY * read_only)


def allow_devices(directory: Path) -> None:
    """The jailer puts /dev/kvm and the VMM itself there, which `nodev` or `noexec` would make useless."""
    _mount(directory, directory, _BIND)
    _mount(None, directory, _BIND | _REMOUNT | _NO_SUID)


def _mount(source: Path | None, target: Path, flags: int) -> None:
    result = _libc.mount(
        source and os.fsencode(source), os.fsencode(target), None, ctypes.c_ulong(flags), None
    )
    _check(result, str(source or target))


def _check(result: int, subject: str) -> None:
    if result:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), subject)
