"""Egress policies, defaults and ceilings."""

import sqlalchemy as sa
from alembic import op

revision = "egress_0001"
down_revision = None
branch_labels = ("egress",)
depends_on = "core_0001"


def upgrade() -> None:
    op.create_table(
        "egress_policies",
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id"), primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("document", sa.JSON, nullable=False),
        sa.Column("deleted_at", sa.DateTime(timezone=True)),
    )
    op.create_table(
        "egress_settings",
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id"), primary_key=True),
        sa.Column("default_policy", sa.String, nullable=False),
        sa.Column("ceiling", sa.JSON, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("settled_revision", sa.Integer, nullable=False),
    )
