"""What the gateway says about templates, their generations, builds and findings."""

from datetime import datetime
from typing import Any, Literal, TypedDict

from stockade.errors import StockadeError
from stockade.models import Model

State = Literal["pending", "approved", "retired", "revoked"]


class BuildOptions(TypedDict, total=False):
    cpu: int | None
    memory_mb: int | None
    disk_mb: int | None
    start_command: str | None
    ready_command: str | None
    ready_timeout_seconds: int | None
    build_args: dict[str, str] | None
    secrets: dict[str, str] | None
    """For RUN --mount=type=secret. They are redacted from the log and never stored."""
    registry: str | None
    registry_username: str | None
    registry_password: str | None
    egress: str | dict[str, Any] | None
    """What the steps may reach, as for a sandbox."""
    no_cache: bool
    hold: bool
    """Leave the generation pending."""
    auto_rebake: bool


class Scan(Model):
    status: Literal["clean", "findings", "stale", "partial", "not_scanned"]
    note: str
    scanned_at: datetime | None


class Template(Model):
    name: str
    description: str
    is_global: bool
    generation: str
    state: State
    ready: bool
    awaits_decision: bool
    error: str
    cpu: int
    memory_mb: int
    disk_mb: int
    size_bytes: int
    built_at: datetime
    scan: Scan


class Generation(Model):
    id: str
    template: str
    official: bool
    state: State
    state_reason: str
    state_by: str
    state_at: datetime
    serving: bool
    stored: bool
    digest: str | None
    signature: str
    manifest: dict[str, Any] | None
    build: dict[str, Any]
    built_at: datetime
    scan: Scan


class Build(Model):
    id: str
    name: str
    source: str
    trigger: str
    status: Literal["queued", "running", "done", "failed"]
    error: str | None
    error_line: int | None
    generation: str | None
    created_at: datetime
    ended_at: datetime | None


class BuildFailed(StockadeError):
    def __init__(self, build: Build) -> None:
        super().__init__(f"The build of {build.name} failed. {build.error}", code="build_failed")
        self.build = build


class Finding(Model):
    id: str
    template: str
    generation: str
    advisory: str
    aliases: list[str]
    summary: str
    severity: str
    package: str
    version: str
    fixed_version: str | None
    status: Literal["open", "overdue", "accepted", "withdrawn"]
    first_seen: datetime
    due_at: datetime
    accepted_by: str | None
    accepted_reason: str | None
    accepted_until: datetime | None


class ApprovalPolicy(Model):
    approval: Literal["automatic", "manual"]
    block_severity: str | None
    require_scan: bool


class AffectedGeneration(Model):
    id: str
    template: str
    state: State
    findings: list[Finding]


class Execution(Model):
    id: str
    template: str
    generation: str
    status: str
    started_at: datetime
    ended_at: datetime | None


class Descendant(Model):
    id: str
    kind: str
    sandbox_id: str
    generation: str
    created_at: datetime


class Exposure(Model):
    advisory: str
    generations: list[AffectedGeneration]
    unscanned_generations: list[str]
    execution_count: int
    executions: list[Execution]
    still_alive: int
    last_execution_at: datetime | None
    snapshots: list[Descendant]
