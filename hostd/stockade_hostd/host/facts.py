"""What an auditor needs to know of this host, read from the kernel. Nothing here is assumed."""

import ctypes
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stockade_hostd.settings import Attestation

_TIME_ERROR = 5
_TIMEX_LONGS, _MAXERROR_INDEX = 32, 3


@dataclass(frozen=True)
class Clock:
    # None if the kernel would not say.
    synchronised: bool | None
    max_error_ms: float | None


def clock() -> Clock:
    """Whether a time daemon disciplines the clock, by adjtimex(2) with no mode set, which only reads."""
    timex = (ctypes.c_long * _TIMEX_LONGS)()
    state = ctypes.CDLL(None).adjtimex(timex)
    if state < 0:
        return Clock(None, None)
    return Clock(state != _TIME_ERROR, timex[_MAXERROR_INDEX] / 1000)


@dataclass(frozen=True)
class Encryption:
    status: Literal["encrypted", "attested", "unknown"]
    detail: str
    attestation: dict[str, object] | None = None


def disk_encryption(path: Path, attestation: Attestation | None) -> Encryption:
    """A disk may be encrypted below the host, out of its sight, so no finding is ever "unencrypted"."""
    if is_encrypted(_block_device(path)):
        return Encryption("encrypted", "dm-crypt lies under the state directory.")
    if attestation:
        said = "encrypted" if attestation.encrypted else "NOT encrypted"
        detail = f"{attestation.by} stated on {attestation.date} that the disks are {said}: {attestation.how}"
        status: Literal["attested", "unknown"] = "attested" if attestation.encrypted else "unknown"
        return Encryption(status, detail, attestation.model_dump(mode="json"))
    return Encryption("unknown", "No dm-crypt lies under the state directory, and no operator has attested.")


def swap() -> Literal["off", "encrypted", "unencrypted"]:
    """zram is left out: it never reaches a disk."""
    areas = [line.split()[0] for line in Path("/proc/swaps").read_text().splitlines()[1:]]
    devices = [_block_device(Path(area)) for area in areas if not area.startswith("/dev/zram")]
    return "off" if not devices else "encrypted" if all(map(is_encrypted, devices)) else "unencrypted"


def is_encrypted(device: Path | None) -> bool:
    """Whether all that is written to this sysfs block device passes through dm-crypt."""
    if device is None:
        return False
    uuid = device / "dm" / "uuid"
    # Of cryptsetup's other kinds, VERITY and INTEGRITY do not encrypt.
    if uuid.exists() and uuid.read_text().startswith(("CRYPT-LUKS", "CRYPT-PLAIN")):
        return True
    below = list((device / "slaves").glob("*"))
    return bool(below) and all(is_encrypted(lower.resolve()) for lower in below)


def _block_device(path: Path) -> Path | None:
    try:
        status = path.stat()
    except OSError:
        return None
    number = status.st_rdev if path.is_block_device() else status.st_dev
    device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}")
    return device.resolve() if device.exists() else None
