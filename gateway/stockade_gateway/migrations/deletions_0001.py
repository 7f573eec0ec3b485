"""Deletions."""

import sqlalchemy as sa
from alembic import op

revision = "deletions_0001"
down_revision = None
branch_labels = ("deletions",)
depends_on = "core_0001"

TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "deletions",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id")),
        sa.Column("resource_type", sa.String, nullable=False),
        sa.Column("resource_id", sa.String, nullable=False),
        sa.Column("caller", sa.LargeBinary, nullable=False),
        sa.Column("artifacts", sa.JSON, nullable=False),
        sa.Column("living_forks", sa.JSON, nullable=False),
        sa.Column("kept_snapshots", sa.JSON, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("completed_at", TIME),
        sa.Column("recoverable_until", TIME),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("waiting_for", sa.String),
        sa.Column("due_at", TIME, index=True),
        sa.Column("alerted", sa.Boolean, nullable=False),
        sa.Column("requested_event_id", sa.String, nullable=False),
        sa.Column("completed_event_id", sa.String),
    )
    op.create_index("ix_deletions_resource", "deletions", ["org_id", "resource_id"])
