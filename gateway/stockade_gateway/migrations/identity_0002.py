"""People, and the owner of each key."""

import sqlalchemy as sa
from alembic import op

from stockade_services.database import UtcDateTime

revision = "identity_0002"
down_revision = "identity_0001"


def upgrade() -> None:
    op.create_table(
        "people",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("org_id", sa.String, nullable=False),
        sa.Column("operator_id", sa.String),
        sa.Column("issuer", sa.String, nullable=False),
        sa.Column("subject", sa.String, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("scopes", sa.JSON, nullable=False),
        sa.Column("second_factor", sa.Boolean, nullable=False),
        sa.Column("created_at", UtcDateTime, nullable=False),
        sa.Column("signed_in_at", UtcDateTime, nullable=False),
        sa.Column("confirmed_at", UtcDateTime, nullable=False),
        sa.Column("suspended_at", UtcDateTime),
        sa.Column("removed_at", UtcDateTime),
        sa.Column("blocked", sa.Boolean, nullable=False),
        sa.UniqueConstraint("org_id", "issuer", "subject"),
    )
    for name in ("person_id", "workload_id"):
        op.add_column("api_keys", sa.Column(name, sa.String))
        op.create_index(f"ix_api_keys_{name}", "api_keys", [name])
    op.add_column("api_keys", sa.Column("authentication", sa.String))
    op.add_column("api_keys", sa.Column("is_session", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("api_keys", sa.Column("vouched_until", UtcDateTime))
