"""The rate of the host's time-stamp counter, which an emulated guest reads as its own."""

import ctypes
import functools
import mmap
import time

_RDTSC = bytes.fromhex("0f31 48c1e220 4809d0 c3")  # rdtsc; shl rdx, 32; or rax, rdx; ret


@functools.cache
def host_tsc_khz() -> int:
    """Measured, because Linux shows user space only the CPU's present speed."""
    code = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    code.write(_RDTSC)
    rdtsc = ctypes.CFUNCTYPE(ctypes.c_uint64)(ctypes.addressof(ctypes.c_char.from_buffer(code)))

    def sample() -> tuple[int, int]:
        """Ticks and nanoseconds, from the attempt that was interrupted least."""
        attempts = [(rdtsc(), time.monotonic_ns(), rdtsc()) for _ in range(50)]
        before, now, after = min(attempts, key=lambda attempt: attempt[2] - attempt[0])
        return (before + after) // 2, now

    first_ticks, start = sample()
    time.sleep(0.05)
    last_ticks, end = sample()
    return round((last_ticks - first_ticks) * 1_000_000 / (end - start))
