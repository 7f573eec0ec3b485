"""hostd's settings: `[hostd]` in stockade.toml, or `STOCKADE_HOSTD_*`."""

import datetime
import os
import socket
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from stockade_hostd.vmm.firecracker.limits import RateLimits
from stockade_services.config import ServiceSettings


def _patience() -> float:
    return float(os.environ.get("STOCKADE_PATIENCE") or 1)


class Attestation(BaseModel):
    """A named person's word on whether the disks are encrypted. Evidence shows it in full."""

    model_config = ConfigDict(extra="forbid")

    encrypted: bool
    by: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
    date: datetime.date
    how: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]

    @model_validator(mode="before")
    @classmethod
    def _not_text(cls, given: object) -> object:
        if isinstance(given, str):
            raise ValueError('write it as { encrypted = true, by = "NAME", date = YYYY-MM-DD, how = "…" }')
        return given


class HostdSettings(ServiceSettings):
    service: ClassVar[str] = "hostd"

    name: str = Field(default_factory=socket.gethostname)

    driver: Literal["auto", "firecracker", "qemu-kvm", "qemu-emulated"] = "auto"
    allow_emulation: bool = True
    firecracker_dir: Path | None = None
    firecracker_limits: RateLimits = RateLimits()
    qemu: str = "qemu-system-x86_64"

    # The public keys that sign approved images. By default, the file that the gateway writes in the home.
    trusted_keys: Path | None = None
    # Whether homes on this machine reuse each other's bakes of official images.
    share_bakes: bool = True
    # Bakes in other sizes than their image's: those of official images that no sandbox uses, and those of
    # each generation of an org's own.
    max_sized_bakes: int = Field(default=8, ge=1)
    boot_timeout_seconds: float = Field(default_factory=lambda: 240 * _patience(), gt=0)
    start_timeout_seconds: float = Field(default_factory=lambda: 90 * _patience(), gt=0)

    # How many machines wait, restored and paused, for each of the official bakes that creates used last, and
    # for how long after such a create.
    prepared_machines: int = Field(default=2, ge=0, le=8)
    prepared_bakes: int = Field(default=4, ge=1, le=8)
    prepared_seconds: float = Field(default=900, ge=1)

    reserved_memory_mib: int = Field(default=512, ge=0)
    reserved_disk_mib: int = Field(default=256, ge=0)
    memory_overcommit: float = Field(default=3, gt=0)
    cpu_overcommit: float = Field(default=64, gt=0)
    max_sandboxes: int = Field(default=2000, gt=0, le=4000)
    # The first of 4096 uids for VMMs. By default it derives from the home's path.
    first_uid: int | None = Field(default=None, gt=0)

    hibernation_grace_seconds: float = Field(default=600, gt=0)
    # In ten minutes. A lasting sandbox that crashes more often stays hibernated until it is next used.
    max_restarts: int = Field(default=3, ge=0, le=100)
    # How long a shutdown waits for a gateway that is connected and hibernates nothing.
    shutdown_stall_seconds: float = Field(default_factory=lambda: 30 * _patience(), gt=0)
    sample_seconds: float = Field(default=10, gt=0)
    metrics_event_seconds: float = Field(default=60, gt=0)

    # Where encryption cannot be seen from the host, as on cloud disks: who vouches for it, and how.
    disk_encryption_attestation: Attestation | None = None
