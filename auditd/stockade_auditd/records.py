"""Turns an event from a producer into the salted body that is stored.

Odd details or an unknown class never make an event fail: a refusal would block its producer's outbox,
and with it every later create.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from stockade_auditd.clock import LAST_MS, format_ms
from stockade_auditd.tables import index_text
from stockade_evidence import entry
from stockade_evidence.entry import Json
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_protos.common.v1.common_pb2 import Tenant
from stockade_services.errors import InvalidArgument
from stockade_services.events import MAX_DETAILS_BYTES, Retention, new_event, system_caller

PERMANENT = "permanent"
"""The class of the log's records about itself, without which an erasure could not be checked."""
MAX_DETAILS_DEPTH = 16
MAX_BODY_BYTES = 2 << 20

_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
_LINKS = ("sandbox_id", "parent_id", "from_snapshot")


def log_of(tenant: Tenant) -> str:
    """The name of a tenant's log."""
    org_id = tenant.org_id
    if org_id and (org_id == entry.PLATFORM_LOG or not _ID.fullmatch(org_id)):
        raise InvalidArgument(f"{org_id[:80]!r} is not an org's id.")
    return org_id or entry.PLATFORM_LOG


def tenant_of(log: str) -> Tenant:
    return Tenant() if log == entry.PLATFORM_LOG else Tenant(org_id=log)


@dataclass(slots=True)
class Record:
    """An event that is ready to be given its place in a log."""

    log: str
    event_id: str
    producer: str
    sequence: int
    """0 for auditd's own events, which are numbered when they are appended."""
    event: Json
    digest: str
    recorded_at: str
    columns: tuple[object, ...]


class RecordMaker:
    def __init__(self, days: Mapping[str, float]) -> None:
        self._period_ms = {name: round(period * 86_400_000) for name, period in days.items()}

    def make(self, event: Event, producer: str, sequence: int, now_ms: int) -> Record:
        event_id, name, kind = event.event_id, event.event, event.retention_class
        if not name or not _ID.fullmatch(event_id):
            raise InvalidArgument("An event needs a name and an id of at most 64 letters and digits.")
        expires_ms = None
        if kind != PERMANENT or producer != entry.OWN_PRODUCER:
            kind = kind if kind in self._period_ms else Retention.SECURITY.value
            # Counted by auditd's clock, so that a producer whose clock is behind cannot hasten an erasure.
            expires_ms = now_ms + self._period_ms[kind]
        stamp = event.occurred_at
        occurred_ms = min(max(stamp.seconds * 1000 + stamp.nanos // 1_000_000, 0), LAST_MS) or now_ms
        described = _describe(event)
        described["occurred_at"] = format_ms(occurred_ms)
        described["retention"] = {"class": kind, "expires_at": expires_ms and format_ms(expires_ms)}
        body = entry.canonical(described)
        if len(body) > MAX_BODY_BYTES:
            body = entry.canonical(described := _shortened(described))
        salt = os.urandom(entry.SALT_SIZE)
        columns = body_columns(described, occurred_ms, expires_ms, salt, body)
        digest = entry.body_digest(salt, body)
        log = log_of(event.tenant)
        return Record(log, event_id, producer, sequence, described, digest, format_ms(now_ms), columns)

    def stand_in(self, repeat: Record, now_ms: int) -> Record:
        """What takes the number of an event that the log has under another. Its id is always the same."""
        caller = system_caller("auditd", Tenant(**repeat.event["tenant"]))
        event = new_event(
            "audit.repeated", caller, action="audit.append", resource=("event", repeat.event_id)
        )
        named = f"{repeat.event_id} {repeat.producer} {repeat.sequence}"
        event.event_id = repeat.event_id[:10] + hashlib.sha256(named.encode()).hexdigest()[:16].upper()
        return self.make(event, repeat.producer, repeat.sequence, now_ms)


def body_columns(
    event: Json, occurred_ms: int, expires_ms: int | None, salt: bytes, body: bytes
) -> tuple[object, ...]:
    """The row of `tables.bodies`, from `event` on."""
    return (
        index_text(event["event"]),
        event["retention"]["class"],
        index_text(event["resource"]["id"]),
        _related_id(event),
        index_text(event["resource"]["request_id"]) or None,
        index_text(event["actor"]["id"]),
        occurred_ms,
        expires_ms,
        salt,
        body.decode(),
    )


def _describe(event: Event) -> Json:
    tenant, actor, resource, outcome = event.tenant, event.actor, event.resource, event.outcome
    described: Json = {
        "event": event.event,
        "event_id": event.event_id,
        "tenant": {"org_id": tenant.org_id, "org_slug": tenant.org_slug},
        "actor": {"type": actor.type, "id": actor.id, "subject": actor.subject, "source_ip": actor.source_ip},
        "action": event.action,
        "resource": {"type": resource.type, "id": resource.id, "request_id": resource.request_id},
        "outcome": {
            "status": outcome.status,
            "reason": outcome.reason,
            "exit_code": outcome.exit_code if outcome.HasField("exit_code") else None,
        },
        "details": _details(event.details_json),
    }
    for name in ("person_id", "person", "authentication"):
        if value := getattr(actor, name):
            described["actor"][name] = value
    if host := event.host:
        described["host"] = host
    if event.HasField("isolation"):
        isolation = event.isolation
        described["isolation"] = {
            "boundary": isolation.boundary,
            "guest_kernel": isolation.guest_kernel,
            "network": isolation.network,
            "egress_policy": isolation.egress_policy,
            "shared_with_other_tenants": isolation.shared_with_other_tenants,
        }
    if event.HasField("image"):
        described["image"] = {"template": event.image.template, "generation": event.image.generation}
    if event.HasField("lifetime_ms"):
        described["lifetime_ms"] = event.lifetime_ms
    if disposition := event.data_disposition:
        described["data_disposition"] = disposition
    return described


def _finite(text: str) -> float:
    value = float(text)
    if value - value != 0:
        raise ValueError("not a finite number")
    return value


_DETAILS_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def _details(text: str) -> Json:
    if not text:
        return {}
    if len(text) > MAX_DETAILS_BYTES:
        return {"details_dropped": "too_large"}
    try:
        details = _DETAILS_DECODER.decode(text)
    except (ValueError, RecursionError):
        details = None
    if not isinstance(details, dict):
        return {"details_dropped": "not_a_json_object"}
    if text.count("{") + text.count("[") > MAX_DETAILS_DEPTH and _too_deep(details, MAX_DETAILS_DEPTH):
        return {"details_dropped": "too_deep"}
    return details


def _too_deep(value: object, room: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return room == 0 or any(_too_deep(item, room - 1) for item in inner)


def _shortened(described: Json) -> Json:
    def cut(value: object) -> object:
        if isinstance(value, dict):
            return {name: cut(inner) for name, inner in value.items()}
        return value[:1024] if isinstance(value, str) else value

    return {
        name: cut(value)
        for name, value in (described | {"details": {"details_dropped": "too_large"}}).items()
    }


def _related_id(described: Json) -> str | None:
    """The sandbox or snapshot that the event's resource derives from, which a trace follows."""
    details = described["details"]
    for name in _LINKS:
        if isinstance(value := details.get(name), str) and _ID.fullmatch(value):
            return value
    return None
