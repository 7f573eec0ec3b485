"""Generations, findings, policies, builds and cached steps."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "templates_0001"
down_revision = None
branch_labels = ("templates",)
depends_on = "core_0001"


def _required(kind: sa.types.TypeEngine[Any], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: sa.types.TypeEngine[Any], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def upgrade() -> None:
    text, moment = sa.String(), sa.DateTime(timezone=True)
    op.create_table(
        "generations",
        sa.Column("id", text, primary_key=True),
        *_required(text, "org_id", "template", "state", "state_reason", "state_by"),
        *_required(text, "scan_status", "scan_note", "rebuild"),
        *_required(sa.LargeBinary(), "manifest", "signature"),
        *_required(sa.JSON(), "build_record", "inventory"),
        *_required(sa.Boolean(), "awaits_policy"),
        *_required(moment, "built_at", "created_at", "state_at"),
        *_optional(moment, "serving_since", "scanned_at", "scan_tried_at", "deleted_at", "removed_at"),
    )
    op.create_index("ix_generations_template", "generations", ["template", "org_id"])
    op.create_table(
        "findings",
        sa.Column("id", text, primary_key=True),
        sa.Column("generation", text, sa.ForeignKey("generations.id"), nullable=False, index=True),
        *_required(text, "advisory", "aliases", "summary", "severity", "ecosystem", "package", "version"),
        *_optional(text, "fixed_version", "accepted_by", "accepted_reason"),
        *_required(moment, "first_seen", "due_at"),
        *_optional(moment, "withdrawn_at", "accepted_until"),
    )
    op.create_table(
        "template_policies", sa.Column("org_id", text, primary_key=True), *_required(sa.JSON(), "policy")
    )
    op.create_table(
        "template_builds",
        sa.Column("id", text, primary_key=True),
        sa.Column("org_id", text, nullable=False, index=True),
        sa.Column("status", text, nullable=False, index=True),
        *_required(text, "name", "source", "trigger"),
        *_optional(text, "image_ref", "error", "generation"),
        *_optional(sa.Integer(), "error_line", "size_mb"),
        *_optional(sa.BigInteger(), "bytes"),
        *_required(moment, "created_at", "heartbeat_at"),
        *_optional(moment, "started_at", "ended_at"),
    )
    op.create_table(
        "template_build_logs",
        sa.Column("build_id", text, sa.ForeignKey("template_builds.id"), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True, autoincrement=False),
        *_required(moment, "at"),
        *_required(text, "line"),
    )
    op.create_table(
        "template_cached_steps",
        sa.Column("id", text, primary_key=True),
        sa.Column("key", text, nullable=False, index=True),
        *_required(text, "org_id", "template"),
        *_required(moment, "created_at", "used_at"),
    )
