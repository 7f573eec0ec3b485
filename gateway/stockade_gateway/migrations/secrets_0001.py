"""Secrets and certificate authorities."""

import sqlalchemy as sa
from alembic import op

revision = "secrets_0001"
down_revision = None
branch_labels = ("secrets",)
depends_on = "core_0001"


def upgrade() -> None:
    op.create_table(
        "secrets",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id"), nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("host", sa.String, nullable=False),
        sa.Column("port", sa.Integer, nullable=False),
        sa.Column("header", sa.String, nullable=False),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.UniqueConstraint("org_id", "name", name="uq_secrets_name"),
    )
    op.create_table(
        "secret_authorities",
        sa.Column("org_id", sa.String, sa.ForeignKey("orgs.id"), primary_key=True),
        sa.Column("certificate", sa.String, nullable=False),
        sa.Column("sealed_key", sa.LargeBinary, nullable=False),
    )
