"""Volumes and their attachments."""

import sqlalchemy as sa
from alembic import op

revision = "volumes_0001"
down_revision = None
branch_labels = ("volumes",)
depends_on = "core_0001"


def upgrade() -> None:
    op.create_table(
        "volumes",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id"), nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("size_mb", sa.Integer, nullable=False),
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("stored_epoch", sa.BigInteger),
        sa.Column("stored_bytes", sa.BigInteger, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.UniqueConstraint("org_id", "name", name="uq_volumes_name"),
    )
    op.create_table(
        "volume_attachments",
        sa.Column("volume_id", sa.String, sa.ForeignKey("volumes.id"), primary_key=True),
        sa.Column("sandbox_id", sa.String, primary_key=True, index=True),
        sa.Column("read_only", sa.Boolean, nullable=False),
        sa.Column("mount_path", sa.String),
        sa.Column("device", sa.String),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("host_id", sa.String),
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
