"""Changes that had yet to reach every sandbox become jobs."""

import sqlalchemy as sa
from alembic import op

from stockade_gateway.migrations import enqueue

revision = "egress_0002"
down_revision = "egress_0001"
depends_on = "core_0003"


def upgrade() -> None:
    behind = sa.text("SELECT org_id FROM egress_settings WHERE revision != settled_revision")
    for org_id in op.get_bind().scalars(behind).all():
        enqueue("deliver_org_egress", org_id, org_id=org_id)
    for column in ("revision", "settled_revision"):
        op.drop_column("egress_settings", column)
