"""Failures as the host hears of them: a kind that it maps to its own errors, and a sentence."""

import errno

from stockade_guest.agent.wire import Json

INVALID = "invalid"
NOT_FOUND = "not_found"
EXISTS = "exists"
CONFLICT = "conflict"
DENIED = "denied"
DISK_FULL = "disk_full"
EXHAUSTED = "exhausted"
REFUSED = "refused"
INTERNAL = "internal"

_KINDS = {
    errno.ENOENT: NOT_FOUND,
    errno.ESRCH: NOT_FOUND,
    errno.EEXIST: EXISTS,
    errno.ENOTEMPTY: CONFLICT,
    errno.EBUSY: CONFLICT,
    errno.EPIPE: CONFLICT,
    errno.EACCES: DENIED,
    errno.EPERM: DENIED,
    errno.EROFS: DENIED,
    errno.ENOSPC: DISK_FULL,
    errno.EDQUOT: DISK_FULL,
    errno.EFBIG: DISK_FULL,
    errno.ENOMEM: EXHAUSTED,
    errno.EAGAIN: EXHAUSTED,
    errno.EMFILE: EXHAUSTED,
    errno.ENFILE: EXHAUSTED,
    errno.ECONNREFUSED: REFUSED,
    errno.ECONNRESET: REFUSED,
}


class Failure(Exception):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def describe(error: Exception) -> Json:
    if isinstance(error, Failure):
        kind, message = error.kind, str(error)
    elif isinstance(error, OSError):
        kind = _KINDS.get(error.errno or 0, INVALID)
        reason = error.strerror or str(error)
        message = f"{error.filename}: {reason}" if isinstance(error.filename, str) else reason
    elif isinstance(error, ValueError | OverflowError):
        kind, message = INVALID, str(error)
    elif isinstance(error, MemoryError):
        kind, message = EXHAUSTED, "the sandbox is out of memory"
    else:
        kind, message = INTERNAL, repr(error)
    return {"kind": kind, "message": printable(message[:2000])}


def printable(text: str) -> str:
    """Replaces the bytes of a name that are not UTF-8."""
    return text if text.isascii() else text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
