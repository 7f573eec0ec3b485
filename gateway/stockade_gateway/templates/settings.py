"""`[gateway.templates]`."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

Severity = Literal["low", "medium", "unknown", "high", "critical"]
SEVERITIES: tuple[Severity, ...] = ("low", "medium", "unknown", "high", "critical")
"""Mildest first. An advisory with no score blocks approval wherever a medium one would."""


class ApprovalPolicy(BaseModel):
    """When a generation may be approved."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    approval: Literal["automatic", "manual"] = "automatic"
    block_severity: Severity | None = None
    require_scan: bool = False

    def tightened(self, other: "ApprovalPolicy") -> "ApprovalPolicy":
        blocks = [severity for severity in (self.block_severity, other.block_severity) if severity]
        return ApprovalPolicy(
            approval="manual" if "manual" in (self.approval, other.approval) else "automatic",
            block_severity=min(blocks, key=SEVERITIES.index, default=None),
            require_scan=self.require_scan or other.require_scan,
        )


class Deadlines(BaseModel):
    model_config = ConfigDict(extra="forbid")

    critical: PositiveInt = 30
    high: PositiveInt = 30
    medium: PositiveInt = 90
    unknown: PositiveInt = 90
    low: PositiveInt = 180


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    policy: ApprovalPolicy = ApprovalPolicy()
    signing_key_file: Path | None = None
    warm: list[str] = ["base", "code-interpreter"]
    build_on_first_use: bool = True

    insecure_registries: list[str] = []
    max_upload_mb: PositiveInt = 8192
    max_image_mb: PositiveInt = 20480
    archive_memory_mb: PositiveInt = 2048
    archive_seconds: PositiveInt = 1800
    build_timeout_seconds: PositiveInt = 3600
    concurrent_builds: PositiveInt = 2
    max_builds_per_org: PositiveInt = 20
    max_templates_per_org: PositiveInt = 500
    step_cache_days: PositiveFloat = 14

    scanner: str = "osv-scanner"
    scan_database: Path | None = None
    scan_online: bool = False
    scan_hours: PositiveFloat = 24
    advisory_days: PositiveFloat = 14
    """A scan against advisories older than this is stale."""
    deadline_days: Deadlines = Deadlines()

    rebake_days: PositiveFloat = 7
    rebake_on_critical: bool = True
    debian_sources: str = ""
    keep_retired_days: float = 30
    upkeep_seconds: PositiveFloat = 10
