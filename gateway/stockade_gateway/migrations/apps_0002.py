"""Deploys, restarts and unfinished deletions become jobs."""

import json

import sqlalchemy as sa
from alembic import op

from stockade_gateway.migrations import enqueue

revision = "apps_0002"
down_revision = "apps_0001"
depends_on = "core_0003"


def upgrade() -> None:
    for app in op.get_bind().execute(sa.text("SELECT * FROM apps").columns(deleted_by=sa.JSON)).all():
        if app.deleted_by:
            enqueue("delete_app", app.org_id, app_id=app.id, asked_by=json.dumps(app.deleted_by))
            op.execute(
                sa.text("UPDATE app_deploys SET status = 'failed' WHERE app_id = :id").bindparams(id=app.id)
            )
        else:
            for kind in ("run_deploys", "supervise_app", "tidy_app"):
                enqueue(kind, app.org_id, app_id=app.id)
    op.drop_column("apps", "deleted_by")
    op.add_column("apps", sa.Column("changed_at", sa.DateTime(timezone=True)))
    for column in ("failures", "held_until"):
        op.drop_column("app_deploys", column)
