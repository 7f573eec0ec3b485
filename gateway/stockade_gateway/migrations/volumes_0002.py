"""Volumes that belong to another resource."""

import sqlalchemy as sa
from alembic import op

revision = "volumes_0002"
down_revision = "volumes_0001"


def upgrade() -> None:
    op.add_column("volumes", sa.Column("owner_id", sa.String))
    op.create_index("ix_volumes_owner_id", "volumes", ["owner_id"])
