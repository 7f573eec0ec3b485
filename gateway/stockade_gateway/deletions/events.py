"""What the log is told about a deletion."""

import hashlib
import json

from stockade_gateway.deletions.receipts import Receipt
from stockade_gateway.deletions.tables import DeletionRow
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.events import new_event, system_caller

_MOST_LISTED = 400


def requested(row: DeletionRow) -> Event:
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
    return event


def completed(row: DeletionRow) -> list[Event]:
    receipt = Receipt.of(row).model_dump(mode="json")
    listed = json.dumps(receipt["artifacts"], sort_keys=True, separators=(",", ":"))
    # An event has a limit on its size and a receipt has none, so a digest stands for a list that is cut.
    details = {
        "deletion_id": row.id,
        "requested_at": receipt["created_at"],
        "completed_at": receipt["completed_at"],
        "recoverable_until": receipt["recoverable_until"],
        "artifact_count": len(row.artifacts),
        "artifacts_sha256": hashlib.sha256(listed.encode()).hexdigest(),
    } | {name: receipt[name][:_MOST_LISTED] for name in ("artifacts", "living_forks", "kept_snapshots")}
    caller = Caller.FromString(row.caller)
    # The end of an org goes in the platform's log as well, since the org can no longer read its own.
    logs = [caller, Caller(actor=caller.actor, request_id=caller.request_id)]
    events = [
        new_event(
            "deletion.completed",
            log,
            action="deletion.complete",
            resource=(row.resource_type, row.resource_id),
            details=details,
        )
        for log in logs[: 2 if row.resource_type == "org" else 1]
    ]
    events[0].event_id = row.completed_event_id or events[0].event_id
    return events


def overdue(row: DeletionRow) -> Event:
    return new_event(
        "alert.raised",
        system_caller("gateway", Caller.FromString(row.caller).tenant),
        action="alert.raise",
        resource=(row.resource_type, row.resource_id),
        status="failed",
        reason="deletion_overdue",
        details={"deletion_id": row.id, "requested_at": row.created_at.isoformat(), "attempts": row.attempts},
    )
