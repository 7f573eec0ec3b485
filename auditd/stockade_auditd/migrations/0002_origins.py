"""A log that lost entries in a restore goes on under a new origin."""

import sqlalchemy as sa
from alembic import op

revision = "audit_0002"
down_revision = "audit_0001"


def upgrade() -> None:
    op.create_table(
        "audit_origins",
        sa.Column("origin", sa.Text, primary_key=True),
        sa.Column("log", sa.Text, nullable=False),
    )
