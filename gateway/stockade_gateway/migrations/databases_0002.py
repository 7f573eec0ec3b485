"""Each database gets a job in place of its lease, and the rows of deleted ones go."""

import sqlalchemy as sa
from alembic import op

from stockade_gateway.migrations import enqueue

revision = "databases_0002"
down_revision = "databases_0001"
depends_on = "core_0003"


def upgrade() -> None:
    op.execute("DELETE FROM databases WHERE phase = 'deleted'")
    for row in op.get_bind().execute(sa.text("SELECT id, org_id FROM databases")).all():
        enqueue("supervise_database", row.org_id, database_id=row.id)
    for name in ("lease_owner", "lease_until"):
        op.drop_column("databases", name)
    for column in (
        sa.Column("hosts", sa.JSON),
        sa.Column("start_failures", sa.Integer, nullable=False, server_default="0"),
        sa.Column("behind_alerted", sa.Boolean, nullable=False, server_default=sa.false()),
        *(sa.Column(name, sa.DateTime(timezone=True)) for name in ("behind_since", "password_reset_at")),
    ):
        op.add_column("databases", column)
