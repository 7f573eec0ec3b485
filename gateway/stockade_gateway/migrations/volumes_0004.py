"""A volume is stored while it is in use, too."""

import sqlalchemy as sa
from alembic import op

from stockade_gateway.migrations import enqueue
from stockade_services.database import UtcDateTime

revision = "volumes_0004"
down_revision = "volumes_0003"


def upgrade() -> None:
    op.add_column("volumes", sa.Column("checkpoint", sa.BigInteger))
    op.add_column("volumes", sa.Column("base_version", sa.String))
    op.add_column("volumes", sa.Column("pending_version", sa.String))
    op.add_column("volumes", sa.Column("stored_at", UtcDateTime))
    written = "SELECT volume_id FROM volume_attachments WHERE NOT read_only"
    for row in (
        op.get_bind().execute(sa.text(f"SELECT org_id, id FROM volumes WHERE id IN ({written})")).all()
    ):
        enqueue("store_volume", row.org_id, volume_id=row.id)
