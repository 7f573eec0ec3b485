"""Org keys and data keys."""

import sqlalchemy as sa
from alembic import op

revision = "keys_0001"
down_revision = None
branch_labels = ("keys",)
depends_on = "core_0001"


def upgrade() -> None:
    op.create_table(
        "org_keys",
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id"), primary_key=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("root_kind", sa.String, nullable=False),
        sa.Column("root_key_id", sa.String, nullable=False),
        sa.Column("customer_managed", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("wrapped", sa.LargeBinary),
    )
    op.create_table(
        "data_keys",
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id"), primary_key=True),
        sa.Column("owner_id", sa.String, primary_key=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("wrapped", sa.LargeBinary),
    )
