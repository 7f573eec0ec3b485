"""Identity providers, refresh tokens, terminals' codes, and the rules for workloads."""

import sqlalchemy as sa
from alembic import op

from stockade_services.database import UtcDateTime

revision = "sign_in_0001"
down_revision = None
branch_labels = ("sign_in",)


def upgrade() -> None:
    op.create_table(
        "sign_in_providers",
        sa.Column("org_id", sa.String, primary_key=True),
        sa.Column("id", sa.String, nullable=False),
        sa.Column("policy", sa.JSON, nullable=False),
        sa.Column("sealed_secret", sa.LargeBinary),
        sa.Column("saved_at", UtcDateTime, nullable=False),
    )
    op.create_table(
        "sign_in_tokens",
        sa.Column("person_id", sa.String, primary_key=True),
        sa.Column("org_id", sa.String, nullable=False, index=True),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "sign_in_codes",
        sa.Column("digest", sa.String, primary_key=True),
        sa.Column("sealed_key", sa.LargeBinary, nullable=False),
        sa.Column("expires_at", UtcDateTime, nullable=False),
    )
    op.create_table(
        "workload_rules",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("org_id", sa.String, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("rule", sa.JSON, nullable=False),
        sa.Column("created_at", UtcDateTime, nullable=False),
        sa.Column("saved_at", UtcDateTime, nullable=False),
        sa.UniqueConstraint("org_id", "name"),
    )
