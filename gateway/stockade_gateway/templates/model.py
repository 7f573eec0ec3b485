"""Generations, findings and builds, as other packages see them. An empty `org_id` is the platform's."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from sqlalchemy import JSON, BigInteger, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.core.tables import now

UNFINISHED = ("queued", "running")
DEFAULT_TAG = "default"
FindingStatus = Literal["open", "overdue", "accepted", "withdrawn"]

OF_HOST = " (from the host)"
"""Ends the name of a finding's package. No image's own package has a space in its name."""


class State(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    RETIRED = "retired"
    REVOKED = "revoked"


class GenerationInfo:
    """Kept for good, also after its image has been removed from storage."""

    id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str]
    template: Mapped[str]
    manifest: Mapped[bytes]
    signature: Mapped[bytes]
    build_record: Mapped[dict[str, Any]] = mapped_column(JSON)
    inventory: Mapped[dict[str, Any]] = mapped_column(JSON, deferred=True)
    stored_bytes: Mapped[int] = mapped_column(BigInteger, default=0)
    built_at: Mapped[datetime]
    created_at: Mapped[datetime]

    state: Mapped[str]
    state_reason: Mapped[str]
    state_by: Mapped[str]
    state_at: Mapped[datetime]
    awaits_policy: Mapped[bool]
    """Whether the policy approves it as soon as nothing blocks that."""
    serving_since: Mapped[datetime | None]
    """When it was last rolled out, and took its tags."""
    tags: Mapped[list[str]] = mapped_column(JSON, default=[DEFAULT_TAG])
    was_default: Mapped[bool] = mapped_column(default=False)
    max_cpu: Mapped[int | None]
    max_memory_mb: Mapped[int | None]

    scan_status: Mapped[str]
    scan_note: Mapped[str]
    scanned_at: Mapped[datetime | None]
    scan_tried_at: Mapped[datetime | None]

    rebuild: Mapped[str]
    """One of "never", "on_request" and "automatic". Unless it is the first, a build keeps its inputs."""
    hosts: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    """All that may have been given it. None if that is not known."""
    deleted_at: Mapped[datetime | None]
    removed_at: Mapped[datetime | None]


class FindingInfo:
    id: Mapped[str] = mapped_column(primary_key=True)
    generation: Mapped[str] = mapped_column(ForeignKey("generations.id"), index=True)
    advisory: Mapped[str]
    aliases: Mapped[str]
    """Every id of the advisory, in upper case, each between spaces."""
    summary: Mapped[str]
    severity: Mapped[str]
    ecosystem: Mapped[str]
    package: Mapped[str]
    version: Mapped[str]
    fixed_version: Mapped[str | None]
    first_seen: Mapped[datetime]
    due_at: Mapped[datetime]
    withdrawn_at: Mapped[datetime | None]
    accepted_by: Mapped[str | None]
    accepted_reason: Mapped[str | None]
    accepted_until: Mapped[datetime | None]

    @property
    def status(self) -> FindingStatus:
        if self.withdrawn_at:
            return "withdrawn"
        if self.accepted_until and self.accepted_until > now():
            return "accepted"
        return "overdue" if self.due_at < now() else "open"

    @property
    def is_of_host(self) -> bool:
        """In the kernel or the agent, which no build of the image can mend."""
        return self.package.endswith(OF_HOST)

    @property
    def is_open(self) -> bool:
        return self.status in ("open", "overdue")


class BuildInfo:
    id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str] = mapped_column(index=True)
    name: Mapped[str]
    source: Mapped[str]
    trigger: Mapped[str]
    image_ref: Mapped[str | None]
    offer: Mapped[dict[str, Any]] = mapped_column(JSON, default={})
    status: Mapped[str] = mapped_column(index=True)
    error: Mapped[str | None]
    error_line: Mapped[int | None]
    generation: Mapped[str | None]
    size_mb: Mapped[int | None]
    bytes: Mapped[int | None] = mapped_column(BigInteger)
    created_at: Mapped[datetime]
    started_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]


class BuildLine:
    build_id: Mapped[str] = mapped_column(ForeignKey("template_builds.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    at: Mapped[datetime]
    line: Mapped[str]
