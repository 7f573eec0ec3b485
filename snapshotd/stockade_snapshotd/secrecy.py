"""Keeps a process that handles keys and guest memory out of swap and core dumps."""

import ctypes

from stockade_services.logs import get_logger

_PR_SET_DUMPABLE = 4
_MCL_CURRENT, _MCL_FUTURE, _MCL_ONFAULT = 1, 2, 4
_CAP_IPC_LOCK = 14


def protect_memory() -> bool:
    """Say whether the memory is locked."""
    libc = ctypes.CDLL(None, use_errno=True)
    # A limit on the size of core files does not hold when they are piped to a program.
    libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    # Without the capability, locking future memory would make allocations fail at the limit.
    if _may_lock() and libc.mlockall(_MCL_CURRENT | _MCL_FUTURE | _MCL_ONFAULT) == 0:
        return True
    get_logger().warning("memory cannot be locked: grant CAP_IPC_LOCK, or turn swap off")
    return False


def _may_lock() -> bool:
    with open("/proc/self/status") as status:
        effective = next(line for line in status if line.startswith("CapEff:")).split()[1]
    return bool(int(effective, 16) >> _CAP_IPC_LOCK & 1)
