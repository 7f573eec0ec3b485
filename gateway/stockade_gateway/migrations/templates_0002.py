"""Unfinished builds and rollouts become jobs, and an image notes the hosts that it is given to."""

import sqlalchemy as sa
from alembic import op

from stockade_gateway.migrations import enqueue

revision = "templates_0002"
down_revision = "templates_0001"
depends_on = "core_0003"


def upgrade() -> None:
    builds = "SELECT org_id, id FROM template_builds WHERE status IN ('queued', 'running')"
    for org_id, build_id in op.get_bind().execute(sa.text(builds)).all():
        enqueue("build", org_id, build_id=build_id)
    approved = "SELECT org_id, id FROM generations WHERE state = 'approved' AND serving_since IS NULL"
    for org_id, generation in op.get_bind().execute(sa.text(approved)).all():
        enqueue("rollout", org_id, generation=generation)
    op.drop_column("template_builds", "heartbeat_at")
    op.add_column("generations", sa.Column("hosts", sa.JSON(none_as_null=True)))
