"""What callers send about volumes, and what they are told."""

import posixpath
from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field, field_validator

from stockade_gateway.core.bodies import Body, View

MAX_PER_SANDBOX = 4
ID_PREFIX = "vol_"
_SYSTEM_DIRECTORIES = ("/proc/", "/sys/", "/dev/", "/.stockade/")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    max_size_mb: int = Field(65_536, ge=8, le=1 << 24)
    max_per_org: int = Field(1000, ge=0)
    store_seconds: float = Field(300, gt=0)


class NewVolume(Body):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$")
    size_mb: int = Field(1024, ge=8, strict=True)

    @field_validator("name")
    @classmethod
    def _is_no_id(cls, name: str) -> str:
        if name.startswith(ID_PREFIX):
            raise ValueError(f"only ids start with {ID_PREFIX}")
        return name


class Mount(Body):
    name: str = Field(min_length=1, max_length=63, description="The volume's name or id.")
    read_only: bool = False
    mount_path: str | None = Field(None, max_length=255, description="Without it, only a block device.")

    @field_validator("mount_path")
    @classmethod
    def _is_a_place_to_mount(cls, path: str | None) -> str | None:
        if path is None:
            return None
        clean = posixpath.normpath("/" + path.lstrip("/"))
        if not path.startswith("/") or clean == "/" or f"{clean}/".startswith(_SYSTEM_DIRECTORIES):
            raise ValueError(
                "give an absolute path that is not /, and not in /proc, /sys, /dev or /.stockade"
            )
        return clean


class Attachment(View):
    sandbox_id: str
    read_only: bool
    mount_path: str | None
    device: str | None
    state: str = Field(description="`attaching`, `attached`, `hibernated` or `detaching`.")


class Volume(View):
    id: str
    name: str
    size_mb: int
    size_bytes: int
    stored_bytes: int = Field(description="What its last stored state takes up.")
    stored_at: datetime | None = Field(description="That state has all that was flushed by then.")
    epoch: int
    created_at: datetime
    attachments: list[Attachment]
