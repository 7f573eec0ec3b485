"""Gives up, for this process and all that it starts, whatever reading an archive does not need.

Landlock and seccomp need no privilege and no namespace, so this works as root, under systemd and in a pod.
"""

import ctypes
import errno
import os
import resource
import struct
from collections.abc import Iterable
from pathlib import Path

_LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF, _CAPSET = 444, 445, 446, 126
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_FILE, _MAKE_REG = 1, 2, 4, 8, 1 << 5, 1 << 8
_FIRST_RIGHTS, _TRUNCATE, _SCOPE_SIGNAL = (1 << 13) - 1, 1 << 14, 2
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 22, 38
_X86_64, _FIRST_X32_CALL = 0xC000003E, 0x40000000
_REFUSED_CALLS = {
    "socket, io_uring_setup": (41, 425),
    "truncate, which Landlock covers only from Linux 6.2": (76,),
    "chmod, chown and setxattr, which it does not cover": (90, 268, 452, 92, 94, 260, 188, 189, 463),
    "setpgid and setsid, which would escape the kill": (109, 112),
    "add_key, request_key, keyctl": (248, 249, 250),
    "unshare": (272,),
}
_libc = ctypes.CDLL(None, use_errno=True)


def lock_down(readable: Iterable[Path], writable: Path, memory_bytes: int, cpu_seconds: int) -> None:
    """Call it before any thread starts. In `writable` it can make plain files only, and so no link out."""
    Path("/proc/self/oom_score_adj").write_text("1000")
    os.nice(10)
    resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _restrict_files(readable, writable)
    _syscall(_CAPSET, struct.pack("Ii", 0x20080522, 0), bytes(24))
    _refuse_calls([number for numbers in _REFUSED_CALLS.values() for number in numbers])


def _restrict_files(readable: Iterable[Path], writable: Path) -> None:
    version = _syscall(_LANDLOCK_CREATE_RULESET, 0, 0, 1)
    handled = _FIRST_RIGHTS | (_TRUNCATE if version >= 3 else 0)
    attributes = struct.pack("3Q", handled, 0, _SCOPE_SIGNAL if version >= 6 else 0)
    ruleset = _syscall(_LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)
    rights = {path: _EXECUTE | _READ_FILE | _READ_DIR * path.is_dir() for path in readable if path.exists()}
    rights[writable] = _READ_FILE | _READ_DIR | _WRITE_FILE | _TRUNCATE | _MAKE_REG | _REMOVE_FILE
    for path, allowed in rights.items():
        beneath = os.open(path, os.O_PATH)
        _syscall(_LANDLOCK_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed & handled, beneath), 0)
        os.close(beneath)
    _syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _refuse_calls(numbers: list[int]) -> None:
    load, if_equal, if_at_least, give = 0x20, 0x15, 0x35, 0x06
    refuse, allow = (give, 0, 0, 0x50000 | errno.EPERM), (give, 0, 0, 0x7FFF0000)
    steps = [(load, 0, 0, 4), (if_equal, 1, 0, _X86_64), refuse]
    steps += [(load, 0, 0, 0), (if_at_least, 0, 1, _FIRST_X32_CALL), refuse]
    for number in numbers:
        steps += [(if_equal, 0, 1, number), refuse]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in (*steps, allow)))
    _prctl(_PR_SET_SECCOMP, 2, struct.pack("HP", len(steps) + 1, ctypes.addressof(code)))


def _prctl(option: int, value: int, pointer: bytes | int = 0) -> None:
    _syscall(157, option, value, pointer, 0, 0)


def _syscall(*arguments: int | bytes) -> int:
    result: int = _libc.syscall(*(ctypes.c_long(one) if isinstance(one, int) else one for one in arguments))
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
