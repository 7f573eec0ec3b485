"""The gateway's settings."""

import getpass
import os
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

from stockade_services.config import ServiceSettings
from stockade_services.fleet import own_name
from stockade_services.tls import Tls


class HostAddresses(BaseModel):
    """Where one host's daemons listen."""

    model_config = ConfigDict(extra="forbid")

    hostd: str
    snapshotd: str


def _login_name() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return "operator"


class GatewaySettings(ServiceSettings):
    service: ClassVar[str] = "gateway"

    bind: str = "127.0.0.1"
    port: int = Field(8470, ge=0, le=65535)
    grpc_port: int = Field(0, ge=0, le=65535)
    tls: Tls | None = None
    trusted_proxies: list[str] = Field(default_factory=list)
    """Addresses whose X-Forwarded-For is believed."""
    database_url: SecretStr | None = None
    """By default, SQLite under the home."""
    fleet: bool = False
    """Several gateways and hosts: it needs PostgreSQL, and no host is assumed."""
    processes: int = Field(1, ge=1, le=64)
    """How many share the HTTP requests. More than one needs PostgreSQL."""
    allow_emulation: bool | None = None
    """Whether hosts that emulate get machines. By default they do, except in a fleet."""
    hosts: list[HostAddresses] = Field(default_factory=list)
    """By default, the one host that shares this home."""
    first_operator: str = Field(default_factory=_login_name)

    max_ttl_seconds: int = Field(86_400, gt=0)
    """For a new org."""
    max_sandboxes: int = Field(1000, ge=0)
    """For a new org."""
    max_vcpus: int = Field(256, ge=0)
    """For a new org."""
    max_memory_mb: int = Field(128 << 10, ge=0)
    """For a new org."""
    max_disk_mb: int = Field(1 << 20, ge=0)
    """For a new org."""
    max_stored_mb: int = Field(256 << 10, ge=0)
    """For a new org."""
    requests_per_second: float = Field(1000, ge=0.1)
    """For a new org."""

    reconcile_seconds: float = Field(15, gt=0)
    lost_after_seconds: float = Field(60, gt=0)
    overrun_grace_seconds: float = Field(30, ge=0)
    orphan_snapshot_seconds: float = Field(7 * 86_400, gt=0)
    hibernated_seconds: float = Field(30 * 86_400, gt=0)
    """How long a sandbox is kept after it hibernated in place of expiring."""
    sweep_seconds: float = Field(2, gt=0)
    finished_days: float = Field(400, gt=0)
    """How long ended sandboxes, receipts, builds and deploys stay listed. The log has its own period."""
    keepalive_seconds: float = Field(10, gt=0)

    @model_validator(mode="after")
    def _several_share_a_database(self) -> Self:
        if not (self.database_url and self.database_url.get_secret_value().startswith("postgres")):
            if self.fleet:
                raise ValueError("a fleet needs a PostgreSQL database_url")
            if self.processes > 1:
                raise ValueError("more than one process needs a PostgreSQL database_url")
        return self

    @property
    def database(self) -> str:
        local = f"sqlite:///{self.home.state('gateway') / 'gateway.db'}"
        return self.database_url.get_secret_value() if self.database_url else local

    @property
    def emulation_allowed(self) -> bool:
        if self.allow_emulation is not None:
            return self.allow_emulation
        # A gateway that has a fleet's certificate is in one, even where `fleet` was forgotten.
        return not self.fleet and own_name() is None
