"""What an operator can set for auditd."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from stockade_auditd.witnesses.settings import WitnessSettings
from stockade_services.aws import AwsAccess
from stockade_services.config import ServiceSettings
from stockade_services.events import Retention

Days = Annotated[float, Field(gt=0, le=36500)]
Seconds = Annotated[float, Field(gt=0)]
_LOG_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]*(/[A-Za-z0-9][A-Za-z0-9._-]*)*$"


class RetentionDays(BaseModel):
    """How long each class keeps its bodies. A change applies to events stored after it."""

    model_config = ConfigDict(extra="forbid")

    security_audit: Days = 365
    metrics: Days = 90
    http_request: Days = 30
    egress: Days = 30

    def by_class(self) -> dict[str, float]:
        return {kind.value: getattr(self, kind.replace("-", "_")) for kind in Retention}


class Settings(ServiceSettings):
    service: ClassVar[str] = "auditd"

    database_url: SecretStr | None = None
    """SQLite in the home when unset."""
    log_name: str | None = Field(default=None, max_length=128, pattern=_LOG_NAME)
    """Names the keys and starts each log's origin. Read at the first start only; random when unset."""
    seal_key_file: Path | None = None
    """Seals signing keys and webhooks in the database. Processes that share a database share this file."""
    retention_days: RetentionDays = RetentionDays()
    expiry_seconds: Seconds = 3600
    """How often bodies that are due are erased."""

    archive: str | None = Field(default=None, pattern=r"^(/|s3://.)")
    """Where checkpoints and closed segments go: `s3://bucket/prefix` or a directory. Else the home."""
    archive_s3: AwsAccess = AwsAccess()
    archive_object_lock: bool = False
    """Locks each object in compliance mode, which nobody can undo. The bucket must have Object Lock."""
    archive_seconds: Seconds = 60
    """How often a log that has grown gets a new checkpoint in the archive."""
    segment_entries: int = Field(default=10_000, ge=1, le=1_000_000)
    segment_seconds: Seconds = 3600
    """A segment closes when it is full, or when its first entry is this old."""

    witnesses: tuple[WitnessSettings, ...] = ()
    witness_seconds: Seconds = 60
    """How often a log that has grown is sent to its witnesses."""

    webhook_retry_seconds: Seconds = 1
    """The wait after a first failed delivery. It doubles with each, up to ten minutes."""

    @property
    def state(self) -> Path:
        return self.home.state(self.service)

    @property
    def restore_marker(self) -> Path:
        """There from the start of a restore until the logs have caught up with the archive."""
        return self.state / "restoring"

    @property
    def seal_key(self) -> Path:
        return self.seal_key_file or self.state / "seal.key"

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{self.state / 'audit.db'}"

    @property
    def archive_location(self) -> str:
        return self.archive or str(self.state / "archive")
