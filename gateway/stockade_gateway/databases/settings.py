"""The settings of managed databases."""

from pydantic import BaseModel, ConfigDict, Field

from stockade_services.tls import Tls


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    port: int = Field(0, ge=0, le=65535)
    """Where clients connect, on the gateway's address. With 0, a free port is chosen once and then kept."""
    public_host: str = ""
    """The name in connection URLs. By default, the gateway's address."""
    tls: Tls | None = None
    """By default the gateway's own, or else a self-signed one."""
    sizes: dict[str, str] = Field({"1g": "postgres-15"}, min_length=1)
    """The template of each size. The first is the default."""
    max_per_org: int = Field(100, ge=0)
    max_connections: int = Field(4096, ge=1)
    """Through this gateway, in all."""

    archive_seconds: int = Field(30, ge=1, le=86_400)
    """The longest that PostgreSQL keeps a commit from the archive."""
    archive_alert_seconds: float = Field(300, gt=0)
    """How long archiving may fail before it raises an alert."""
    backup_seconds: float = Field(86_400, gt=0)
    retention_seconds: float = Field(7 * 86_400, gt=0)
    restore_test_seconds: float = Field(7 * 86_400, gt=0)
    idle_seconds: float = Field(900, gt=0)
    """A database without `always_on` hibernates after this long without a connection."""
