"""The checkpoints that witnesses have cosigned."""

import sqlalchemy as sa
from alembic import op

revision = "witnesses_0001"
down_revision = None
branch_labels = ("witnesses",)


def upgrade() -> None:
    op.create_table(
        "audit_cosignatures",
        sa.Column("origin", sa.Text, primary_key=True),
        sa.Column("witness", sa.String(64), primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("stored_ms", sa.BigInteger, nullable=False),
        sa.Column("note", sa.Text, nullable=False),
    )
