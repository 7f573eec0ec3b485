"""Hosts, regions and rates."""

import sqlalchemy as sa
from alembic import op

revision = "core_0002"
down_revision = "core_0001"


def upgrade() -> None:
    op.create_table(
        "hosts",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("hostd", sa.String, nullable=False),
        sa.Column("snapshotd", sa.String, nullable=False),
        sa.Column("configured", sa.Boolean, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("region", sa.String, nullable=False),
        sa.Column("dedicated_org_id", sa.String, sa.ForeignKey("orgs.id")),
        sa.Column("heard_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.add_column("orgs", sa.Column("region", sa.String, nullable=False, server_default=""))
    op.add_column("orgs", sa.Column("requests_per_second", sa.Float, nullable=False, server_default="1000"))
    op.add_column("orgs", sa.Column("busy_until", sa.Float, nullable=False, server_default="0"))
