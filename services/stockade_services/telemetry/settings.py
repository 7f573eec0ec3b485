"""`[telemetry]` in stockade.toml, or `STOCKADE_TELEMETRY_*`."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import AnyHttpUrl, Field, SecretStr

from stockade_services.config import ServiceSettings

Daemon = Literal["auditd", "gateway", "hostd", "netd", "snapshotd"]
Address = Annotated[str, Field(pattern=r"^(\[[0-9a-fA-F:]+\]|[\w.-]+):\d{1,5}$")]


class TelemetrySettings(ServiceSettings):
    service: ClassVar[str] = "telemetry"

    otlp_endpoint: AnyHttpUrl | None = None
    """The base URL of an OTLP/HTTP collector, to which /v1/traces and /v1/metrics are added."""
    otlp_headers: dict[str, SecretStr] = Field(default_factory=dict)
    otlp_ca_file: Path | None = None
    export_seconds: float = Field(default=15, gt=0, le=3600)
    trace_ratio: float = Field(default=1, ge=0, le=1)

    prometheus: dict[Daemon, Address] = Field(default_factory=dict)
    """Where each daemon serves /metrics. One that is left out serves none."""
