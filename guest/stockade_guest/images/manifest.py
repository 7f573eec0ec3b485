"""A generation's manifest: all that decides what a sandbox starts as. Its digest is the generation's id."""

import hashlib
import json
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class FileDigest(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    size: int = Field(ge=0)

    @classmethod
    def of(cls, path: Path) -> Self:
        with path.open("rb") as file:
            return cls(sha256=hashlib.file_digest(file, "sha256").hexdigest(), size=file.tell())


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    template: str
    org_id: str = ""
    """Empty for an official template."""
    edition: int = 0
    """Raised when the same content is built again after its generation was deleted."""
    rootfs: FileDigest
    cpu: int = Field(ge=1)
    memory_mb: int = Field(ge=1)
    disk_mb: int = Field(ge=1)
    env: dict[str, str] = {}
    user: str = "root"
    """A name or number, optionally with a group after a colon."""
    workdir: str = "/"
    start_command: str = ""
    """Started in the background at the bake, so that every sandbox finds it running."""
    ready_command: str = ""
    """Retried until it succeeds, before the bake's snapshot is taken."""
    ready_timeout_seconds: int = Field(default=300, ge=1)

    def encode(self) -> bytes:
        return json.dumps(self.model_dump(), sort_keys=True, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls.model_validate_json(data)

    @property
    def digest(self) -> str:
        return "sha256:" + hashlib.sha256(self.encode()).hexdigest()

    @property
    def generation(self) -> str:
        return "g" + self.digest.removeprefix("sha256:")[:24]
