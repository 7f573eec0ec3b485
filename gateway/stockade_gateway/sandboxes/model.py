"""Sandboxes and snapshots, as other packages see them."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, BigInteger, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column


class Status(StrEnum):
    CREATING = "creating"
    RUNNING = "running"
    PAUSED = "paused"
    HIBERNATED = "hibernated"
    LOST = "lost"
    DELETED = "deleted"
    FAILED = "failed"


ENDED = (Status.DELETED, Status.FAILED)
ALIVE = tuple(status for status in Status if status not in ENDED)


class SandboxInfo:
    id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"))
    purpose: Mapped[str]
    status: Mapped[str]
    template: Mapped[str]
    generation: Mapped[str]
    cpu: Mapped[int]
    memory_mb: Mapped[int]
    disk_mb: Mapped[int]
    labels: Mapped[dict[str, str]] = mapped_column(JSON)
    """The API calls them `metadata`."""
    settings: Mapped[dict[str, Any]] = mapped_column(JSON)
    """What other packages keep with a sandbox, each under its own name. Snapshots and forks inherit it."""
    from_snapshot: Mapped[str | None]
    parent_id: Mapped[str | None] = mapped_column(index=True)
    idempotency_key: Mapped[str | None]
    request_digest: Mapped[str | None]

    ttl_seconds: Mapped[int | None]
    """None if it is persistent."""
    idle_seconds: Mapped[int | None]
    on_expiry: Mapped[str]
    on_idle: Mapped[str]
    expires_at: Mapped[datetime | None]

    host_id: Mapped[str | None]
    """None while it hibernates, until a wake begins."""
    revision: Mapped[int] = mapped_column(BigInteger)
    """Of the host's last report."""
    boundary: Mapped[str | None]
    guest_kernel: Mapped[str | None]
    guest_ip: Mapped[str | None]
    timings_ms: Mapped[dict[str, float]] = mapped_column(JSON)
    image_id: Mapped[str | None]
    """The snapshot that holds it while it hibernates."""
    memory_lost: Mapped[str | None]
    """Why its latest start was a boot from disk, or why it hibernates without memory."""
    reboots: Mapped[int] = mapped_column(default=0, server_default="0")
    """How often it has booted again from its disk. Its processes ended each time."""

    created_at: Mapped[datetime]
    started_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]
    end_reason: Mapped[str | None]
    deletion_id: Mapped[str | None]
    unsettled: Mapped[bool] = mapped_column(index=True)
    """Its machine has gone, and the hooks have yet to hear."""

    @property
    def persistent(self) -> bool:
        return self.ttl_seconds is None

    @property
    def ended(self) -> bool:
        return self.status in ENDED


class SnapshotKind(StrEnum):
    SNAPSHOT = "snapshot"
    HIBERNATION = "hibernation"
    FORK = "fork"
    """It carries a fork to another host, and is deleted once the children run."""


class SnapshotStatus(StrEnum):
    PENDING = "pending"
    READY = "ready"
    DELETED = "deleted"


class SnapshotInfo:
    id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"))
    sandbox_id: Mapped[str] = mapped_column(ForeignKey("sandboxes.id"), index=True)
    kind: Mapped[str]
    status: Mapped[str]
    name: Mapped[str | None]
    template: Mapped[str]
    generation: Mapped[str]
    settings: Mapped[dict[str, Any]] = mapped_column(JSON)
    host_id: Mapped[str]
    hosts: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    """All that were ever given its key. None if that is not known."""
    compatibility: Mapped[str]
    """What a host must restore to give it its memory. Empty if it has none."""
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    kept: Mapped[bool]
    """Kept on purpose past its sandbox's end or, for a hibernated image, past its sandbox's deadline."""
    created_at: Mapped[datetime]
    expires_at: Mapped[datetime | None]
    deleted_at: Mapped[datetime | None]
    deletion_id: Mapped[str | None]
