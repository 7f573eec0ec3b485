"""What sandboxes owed becomes events and jobs, and a snapshot notes the hosts that were given it."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

from stockade_gateway.migrations import enqueue, record
from stockade_protos.audit.v1.ingest_pb2 import AppendRequest
from stockade_services.database import UtcDateTime

revision = "core_0004"
down_revision = "core_0003"


def upgrade() -> None:
    def rows(query: str) -> Sequence[sa.Row[Any]]:
        return op.get_bind().execute(sa.text(query).columns(expires_at=UtcDateTime)).all()

    owing = rows("SELECT * FROM sandboxes WHERE unsettled")
    record([one.event for row in owing for one in AppendRequest.FromString(row.owed_events or b"").events])
    for row in owing:
        enqueue("settle_sandbox", row.org_id, sandbox_id=row.id)
    for row in rows("SELECT * FROM sandboxes WHERE status = 'hibernated' AND expires_at IS NOT NULL"):
        enqueue("expire_sandbox", row.org_id, row.expires_at, sandbox_id=row.id)
    for row in rows("SELECT * FROM snapshots WHERE status != 'deleted' AND expires_at IS NOT NULL"):
        enqueue("expire_snapshot", row.org_id, row.expires_at, snapshot_id=row.id)
    for row in op.get_bind().execute(sa.text("SELECT id FROM hosts WHERE state = 'draining'")).all():
        enqueue("drain", None, host_id=row.id)
    op.drop_column("sandboxes", "owed_events")
    op.add_column("snapshots", sa.Column("hosts", sa.JSON))
