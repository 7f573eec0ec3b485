"""A sandbox notes when it has lost its memory."""

import sqlalchemy as sa
from alembic import op

revision = "core_0005"
down_revision = "core_0004"


def upgrade() -> None:
    op.add_column("sandboxes", sa.Column("memory_lost", sa.String))
    op.add_column("sandboxes", sa.Column("reboots", sa.Integer, nullable=False, server_default="0"))
