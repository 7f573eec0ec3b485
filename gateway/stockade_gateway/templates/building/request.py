"""What a caller asks of a build."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, JsonValue
from pydantic.json_schema import SkipJsonSchema

from stockade_gateway.core.bodies import Body

_Name = Annotated[str, Field(pattern=r"^[A-Za-z_][\w.-]*$", max_length=128)]
_Text = Annotated[str, Field(max_length=32_768)]


class BuildRequest(Body):
    """Give `dockerfile`, `image_ref` or an archive. An official template is built from its name alone."""

    name: str = Field(pattern=r"^[a-z0-9][a-z0-9._-]{0,62}$")
    dockerfile: str | None = Field(None, max_length=1 << 19)
    image_ref: str | None = Field(None, max_length=500)
    cpu: int = Field(1, ge=1, le=32)
    memory_mb: int = Field(512, ge=128, le=131_072)
    size_mb: int = Field(4096, ge=64, le=1 << 20, description="How much a sandbox can write to its disk.")
    start_command: _Text = Field("", description="Runs in the background before the snapshot is taken.")
    ready_command: _Text = Field("", description="Retried until it succeeds; then the snapshot is taken.")
    ready_timeout_seconds: int = Field(300, ge=1, le=1200)
    build_args: dict[_Name, _Text] = Field({}, max_length=200)
    secrets: dict[_Name, _Text] = Field({}, max_length=20, description="For RUN --mount=type=secret.")
    registry: str = Field(
        "", max_length=255, description="Whose credentials these are. By default, the first."
    )
    registry_username: str = Field("", max_length=1000)
    registry_password: _Text = ""
    egress: JsonValue = Field(None, description="The steps' egress, as for a sandbox.")
    no_cache_from_line: int | None = Field(None, ge=1, description="Steps from this line on run again.")
    hold: bool = Field(False, description="Leave the generation pending, whatever the policy allows.")
    auto_rebake: bool = Field(False, description="Build it again on the cadence and on a critical finding.")
    grantee: SkipJsonSchema[str] = ""
    """Who started it, which the gateway fills in. A retry or a rebake has only their secrets."""

    @property
    def secret_values(self) -> list[str]:
        return [value for value in (*self.secrets.values(), self.registry_password) if value]


@dataclass(frozen=True)
class Uploads:
    """Tar archives, compressed or not. A build that starts takes the files over."""

    context: Path | None = None
    archive: Path | None = None
    """An OCI archive, a Docker archive or a root filesystem."""
