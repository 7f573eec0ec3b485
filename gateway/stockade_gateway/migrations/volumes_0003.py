"""Unfinished detaches become jobs, and a volume notes the hosts that were given it."""

import sqlalchemy as sa
from alembic import op

from stockade_gateway.migrations import enqueue

revision = "volumes_0003"
down_revision = "volumes_0002"
depends_on = "core_0003"


def upgrade() -> None:
    query = "SELECT * FROM volume_attachments JOIN volumes ON id = volume_id WHERE state != 'attached'"
    for row in op.get_bind().execute(sa.text(query)).all():
        enqueue("settle_attachment", row.org_id, volume_id=row.volume_id, sandbox_id=row.sandbox_id)
    op.add_column("volumes", sa.Column("hosts", sa.JSON))
