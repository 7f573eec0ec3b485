"""Makes the C library give large buffers back.

By default it keeps the largest that each thread has used, and locked memory cannot be trimmed afterwards.
"""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def keep_no_spare_buffers() -> None:
    """Call it before any thread starts. Only glibc has these options, or needs them."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 2 << 20)
        mallopt(_M_TRIM_THRESHOLD, 8 << 20)
