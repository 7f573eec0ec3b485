"""What an operator can set for auditd."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from stockade_services.config import ServiceSettings
from stockade_services.events import Retention

Days = Annotated[float, Field(gt=0, le=36500)]
Seconds = Annotated[float, Field(gt=0)]


class RetentionDays(BaseModel):
    """How long each class keeps its bodies. A change applies to events stored after it."""

    model_config = ConfigDict(extra="forbid")

    security_audit: Days = 365
    metrics: Days = 90
    http_request: Days = 30
    egress: Days = 30

    def periods(self) -> dict[str, timedelta]:
        return {kind.value: timedelta(days=getattr(self, kind.replace("-", "_"))) for kind in Retention}


class Settings(ServiceSettings):
    service: ClassVar[str] = "auditd"

    database_url: SecretStr | None = None
    """SQLite in the home when unset."""
    log_name: str | None = Field(default=None, pattern=r"^[A-Za-z0-9][A-Za-z0-9._/-]{0,127}$")
    """Names the keys and starts each log's origin. Read at the first start only; random when unset."""
    seal_key_file: Path | None = None
    """Seals signing keys and webhooks in the database. Processes that share a database share this file."""
    retention_days: RetentionDays = RetentionDays()
    expiry_seconds: Seconds = 3600

    @property
    def state(self) -> Path:
        return self.home.state(self.service)

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{self.state / 'audit.db'}"
