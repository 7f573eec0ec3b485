"""A pack holds its period's records, so it is filed in parts. What stood along each log is kept."""

import sqlalchemy as sa
from alembic import op

revision = "evidence_0002"
down_revision = "evidence_0001"


def upgrade() -> None:
    op.create_table(
        "audit_filed_parts",
        sa.Column("id", sa.String(80), primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("filed_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.add_column("audit_filed_packs", sa.Column("id", sa.String(80)))
    op.add_column("audit_filed_packs", sa.Column("size_bytes", sa.BigInteger))
    op.add_column("audit_filed_packs", sa.Column("kept_days", sa.Float))
    op.execute("UPDATE audit_filed_packs SET id = log || '/' || month, size_bytes = length(archive)")
    op.execute("INSERT INTO audit_filed_parts SELECT id, 0, filed_at, archive FROM audit_filed_packs")
    op.drop_column("audit_filed_packs", "archive")
    op.create_table(
        "audit_standings",
        sa.Column("log", sa.String(64), primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("size", sa.BigInteger, primary_key=True),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )
