"""Pending deletions become jobs, and the events that they still owed are committed."""

import sqlalchemy as sa
from alembic import op

from stockade_gateway.migrations import enqueue, record
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.database import UtcDateTime
from stockade_services.events import new_event

revision = "deletions_0002"
down_revision = "deletions_0001"
depends_on = "core_0003"


def upgrade() -> None:
    unfinished = sa.text("SELECT * FROM deletions WHERE due_at IS NOT NULL ORDER BY created_at")
    events = []
    for row in op.get_bind().execute(unfinished.columns(created_at=UtcDateTime)).all():
        enqueue("deletion", row.org_id, deletion_id=row.id)
        if row.attempts == 0:
            event = new_event(
                "deletion.requested",
                Caller.FromString(row.caller),
                action="deletion.request",
                resource=(row.resource_type, row.resource_id),
                status="started",
                details={"deletion_id": row.id},
            )
            event.event_id = row.requested_event_id
            event.occurred_at.FromDatetime(row.created_at)
            events.append(event)
    record(events)
    # One that was complete and not yet recorded is completed again, with its record.
    op.execute("UPDATE deletions SET completed_at = NULL WHERE due_at IS NOT NULL")
    op.drop_index("ix_deletions_due_at", "deletions")
    for column in ("due_at", "requested_event_id", "completed_event_id"):
        op.drop_column("deletions", column)
