"""Events and jobs that commit with their change."""

import sqlalchemy as sa
from alembic import op

revision = "core_0003"
down_revision = "core_0002"

TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "pending_events",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("producer", sa.String, nullable=False),
        sa.Column("entry", sa.LargeBinary, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "event_counters",
        sa.Column("org_id", sa.String, primary_key=True),
        sa.Column("producer", sa.String, nullable=False),
        sa.Column("last", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "jobs",
        sa.Column("kind", sa.String, primary_key=True),
        sa.Column("arguments", sa.String, primary_key=True),
        sa.Column("org_id", sa.String, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("due_at", TIME, nullable=False, index=True),
        sa.Column("again_at", TIME),
        sa.Column("lease", sa.String),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("error", sa.String),
    )
