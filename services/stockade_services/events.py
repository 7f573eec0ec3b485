"""Making the events that auditd keeps."""

import json
import time
from collections.abc import Mapping
from enum import StrEnum
from typing import Literal

from stockade_protos.audit.v1.ingest_pb2 import Event, Outcome, Resource
from stockade_protos.common.v1.common_pb2 import Actor, Caller, Tenant
from stockade_services import logs
from stockade_services.errors import TooLarge
from stockade_services.ids import new_event_id

MAX_DETAILS_BYTES = 256 << 10

Status = Literal["started", "completed", "failed", "denied"]


class Retention(StrEnum):
    SECURITY = "security-audit"
    METRICS = "metrics"
    HTTP_REQUEST = "http-request"
    EGRESS = "egress"


def system_caller(service: str, tenant: Tenant | None = None) -> Caller:
    """A service acting by itself. Without a tenant, the event goes to the platform's own log."""
    return Caller(tenant=tenant, actor=Actor(type="system", id=service, subject=service))


def new_event(
    name: str,
    caller: Caller,
    *,
    action: str,
    resource: tuple[str, str],
    status: Status = "completed",
    reason: str = "",
    details: Mapping[str, object] | None = None,
    retention: Retention = Retention.SECURITY,
) -> Event:
    """An event that happens now, about a `(type, id)`. Set `host`, `isolation` and the like on the result."""
    details_json = json.dumps(details, separators=(",", ":"), allow_nan=False) if details else ""
    if len(details_json) > MAX_DETAILS_BYTES:
        raise TooLarge(f"The details of a {name} event are over {MAX_DETAILS_BYTES} bytes.")
    event = Event(
        event=name,
        event_id=new_event_id(),
        tenant=caller.tenant,
        actor=caller.actor,
        action=action,
        resource=Resource(
            type=resource[0], id=resource[1], request_id=caller.request_id or logs.request_id.get()
        ),
        outcome=Outcome(status=status, reason=reason),
        retention_class=retention,
        details_json=details_json,
    )
    event.occurred_at.FromNanoseconds(time.time_ns())
    return event
