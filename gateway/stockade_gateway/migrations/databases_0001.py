"""Databases, their archives and their grants."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "databases_0001"
down_revision = None
branch_labels = ("databases",)
depends_on = "core_0001"

TIME = sa.DateTime(timezone=True)


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def upgrade() -> None:
    op.create_table(
        "databases",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id"), nullable=False, index=True),
        *_required(sa.String, "size", "template", "phase"),
        *_required(sa.Integer, "storage_mb"),
        *_required(sa.Boolean, "always_on", "initialised", "is_restore_test", "password_applied"),
        *_required(sa.Boolean, "archive_in_doubt"),
        *_required(TIME, "created_at", "last_used_at", "restore_test_due_at", "lease_until"),
        *_optional(sa.String, "label", "error", "sandbox_id", "volume_id", "fallback_volume_id"),
        *_optional(sa.String, "restore_from", "cloned_from", "error_code", "lease_owner"),
        *_optional(TIME, "target_time", "restore_tested_at"),
        *_optional(sa.Boolean, "restore_test_passed"),
        *_optional(sa.LargeBinary, "sealed_password"),
    )
    op.create_table(
        "database_archive",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("database_id", sa.String, sa.ForeignKey("databases.id"), nullable=False),
        *_required(sa.String, "lineage", "name"),
        *_optional(sa.BigInteger, "wal_after"),
        *_required(sa.BigInteger, "stored_bytes"),
        *_required(TIME, "created_at"),
        sa.UniqueConstraint("database_id", "lineage", "name", name="uq_database_archive_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "database_grants",
        sa.Column("database_id", sa.String, sa.ForeignKey("databases.id"), primary_key=True),
        sa.Column("grantee_id", sa.String, primary_key=True),
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id"), nullable=False),
        *_required(sa.Integer, "port"),
        *_required(TIME, "created_at"),
        sa.UniqueConstraint("grantee_id", "port", name="uq_database_grants_port"),
    )
