"""Grants of E2B's tokens, and uploads for its template builds."""

import sqlalchemy as sa
from alembic import op

revision = "e2b_0001"
down_revision = None
branch_labels = ("e2b",)
depends_on = "core_0001"


def upgrade() -> None:
    op.create_table(
        "e2b_grants",
        sa.Column("resource_id", sa.String, primary_key=True),
        sa.Column("key_id", sa.String, primary_key=True),
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id"), nullable=False),
    )
    op.create_table(
        "e2b_uploads",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id"), nullable=False, index=True),
        sa.Column("template", sa.String, nullable=False),
        sa.Column("files_hash", sa.String, nullable=False),
        sa.Column("stored", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
