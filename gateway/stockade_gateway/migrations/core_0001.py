"""Orgs, operators, keys, sandboxes and snapshots."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "core_0001"
down_revision = None
branch_labels = ("core",)

TIME = sa.DateTime(timezone=True)


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def upgrade() -> None:
    op.create_table(
        "orgs",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("slug", sa.String, nullable=False, unique=True),
        *_required(sa.String, "name"),
        *_required(sa.Integer, "max_ttl_seconds", "max_sandboxes"),
        *_required(sa.Boolean, "allow_persistent"),
        *_required(TIME, "created_at"),
        *_optional(TIME, "terminated_at"),
    )
    op.create_table(
        "operators",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False, unique=True),
        *_required(TIME, "created_at"),
        *_optional(TIME, "removed_at"),
    )
    op.create_table(
        "api_keys",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id"), index=True),
        sa.Column("operator_id", sa.String, sa.ForeignKey("operators.id")),
        sa.Column("digest", sa.String, nullable=False, unique=True),
        *_optional(sa.String, "sandbox_id"),
        *_required(sa.String, "name", "prefix", "created_by"),
        *_required(sa.JSON, "scopes"),
        *_required(TIME, "created_at"),
        *_optional(TIME, "expires_at", "revoked_at"),
    )
    op.create_table(
        "sandboxes",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id"), nullable=False),
        sa.Column("parent_id", sa.String, index=True),
        sa.Column("unsettled", sa.Boolean, nullable=False, index=True),
        *_required(sa.String, "purpose", "status", "template", "generation", "on_expiry", "on_idle"),
        *_required(sa.Integer, "cpu", "memory_mb", "disk_mb"),
        *_required(sa.BigInteger, "revision"),
        *_required(sa.JSON, "labels", "settings", "timings_ms"),
        *_required(TIME, "created_at"),
        *_optional(sa.String, "from_snapshot", "idempotency_key", "request_digest", "host_id", "boundary"),
        *_optional(sa.String, "guest_kernel", "guest_ip", "image_id", "end_reason", "deletion_id"),
        *_optional(sa.Integer, "ttl_seconds", "idle_seconds"),
        *_optional(TIME, "expires_at", "started_at", "ended_at"),
        *_optional(sa.LargeBinary, "owed_events"),
        sa.UniqueConstraint("org_id", "idempotency_key", name="uq_sandboxes_idempotency"),
        sa.Index("ix_sandboxes_org", "org_id", "status", "created_at"),
        sa.Index("ix_sandboxes_status", "status", "host_id"),
    )
    op.create_table(
        "snapshots",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id"), nullable=False),
        sa.Column("sandbox_id", sa.String, sa.ForeignKey("sandboxes.id"), nullable=False, index=True),
        *_required(sa.String, "kind", "status", "template", "generation", "host_id", "compatibility"),
        *_required(sa.JSON, "settings"),
        *_required(sa.BigInteger, "size_bytes"),
        *_required(sa.Boolean, "kept"),
        *_required(TIME, "created_at"),
        *_optional(sa.String, "name", "deletion_id"),
        *_optional(TIME, "expires_at", "deleted_at"),
        sa.Index("ix_snapshots_org", "org_id", "status"),
        sa.Index("ix_snapshots_expiry", "status", "expires_at"),
    )
    op.execute(
        "CREATE VIEW sandbox_lifecycle AS "
        "SELECT id, org_id, purpose, template, generation, from_snapshot, parent_id, host_id, boundary, "
        "status, started_at AS created_at, ended_at AS deleted_at, end_reason "
        "FROM sandboxes WHERE started_at IS NOT NULL"
    )
