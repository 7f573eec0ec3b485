"""Each upload that waits for its build gets a job that expires it."""

from datetime import timedelta

import sqlalchemy as sa
from alembic import op

from stockade_gateway.migrations import enqueue
from stockade_services.database import UtcDateTime

revision = "e2b_0002"
down_revision = "e2b_0001"
depends_on = "core_0003"


def upgrade() -> None:
    for row in (
        op.get_bind().execute(sa.text("SELECT * FROM e2b_uploads").columns(created_at=UtcDateTime)).all()
    ):
        enqueue("expire_e2b_upload", row.org_id, row.created_at + timedelta(hours=2), upload_id=row.id)
