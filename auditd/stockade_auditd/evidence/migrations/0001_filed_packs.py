"""The packs that are filed each month."""

import sqlalchemy as sa
from alembic import op

revision = "evidence_0001"
down_revision = None
branch_labels = ("evidence",)


def upgrade() -> None:
    op.create_table(
        "audit_filed_packs",
        sa.Column("log", sa.String(64), primary_key=True),
        sa.Column("month", sa.String(7), primary_key=True),
        sa.Column("filed_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("archive", sa.LargeBinary, nullable=False),
    )
