"""Stockade's events in the Open Cybersecurity Schema Framework, for a SIEM.

The whole original entry rides along under `unmapped`, so nothing is lost and its proof still applies.
"""

import ipaddress
from importlib.metadata import PackageNotFoundError, version

from stockade_auditd.clock import parse_ms
from stockade_evidence.entry import Json

SCHEMA_VERSION = "1.3.0"
"""The newest that Amazon Security Lake takes."""

_DETECTION_FINDING, _AUTHENTICATION, _NETWORK_ACTIVITY, _API_ACTIVITY = 2004, 3002, 4001, 6003
_INFORMATIONAL, _LOW, _HIGH = 1, 2, 4
_OTHER = 99
_API_ACTIVITIES = {
    1: ("created", "placed", "registered", "built"),
    2: ("read", "exported", "downloaded"),
    3: ("changed", "updated", "rotated", "paused", "resumed", "hibernated", "woken", "approved", "retired"),
    4: ("destroyed", "deleted", "revoked", "expired", "released", "terminated"),
}
_HTTP_ACTIVITIES = {"POST": 1, "GET": 2, "HEAD": 2, "PUT": 3, "PATCH": 3, "DELETE": 4}

try:
    _PRODUCT = {"name": "Stockade", "vendor_name": "Stockade", "version": version("stockade")}
except PackageNotFoundError:  # Run from a checkout that is not installed.
    _PRODUCT = {"name": "Stockade", "vendor_name": "Stockade"}


def to_ocsf(event: Json) -> Json:
    """Map an entry that still has its body."""
    name, outcome = event["event"], event["outcome"]
    if name.startswith("alert."):
        mapped = _alert(event)
    elif name.startswith("auth."):
        mapped = _authentication(event)
    elif name.startswith("egress.") and (destination := _destination(event["details"])):
        mapped = _egress(event, destination)
    else:
        mapped = _api(event)
    succeeded = outcome["status"] in ("started", "completed")
    common = {
        "category_uid": mapped["class_uid"] // 1000,
        "type_uid": mapped["class_uid"] * 100 + mapped["activity_id"],
        "time": parse_ms(event["occurred_at"]),
        "message": name,
        "severity_id": _INFORMATIONAL if succeeded else _LOW,
        "status_id": 1 if succeeded else 2,
        "status_detail": outcome["reason"],
        "metadata": _present(
            version=SCHEMA_VERSION,
            product=_PRODUCT,
            uid=event["event_id"],
            event_code=name,
            sequence=event["log"]["index"],
            logged_time=parse_ms(event["log"]["header"]["recorded_at"]),
            tenant_uid=event["tenant"]["org_id"],
            correlation_uid=event["resource"]["request_id"],
            profiles=mapped.pop("profiles", None),
        ),
        "unmapped": event,
    }
    return _present(**common | mapped)


def _api(event: Json) -> Json:
    verb = event["event"].rpartition(".")[2].rpartition("_")[2]
    activity = next((number for number, verbs in _API_ACTIVITIES.items() if verb in verbs), _OTHER)
    if event["event"] == "http.request":
        activity = _HTTP_ACTIVITIES.get(str(event["details"].get("method")), _OTHER)
    return {
        "class_uid": _API_ACTIVITY,
        "activity_id": activity,
        "activity_name": event["event"] if activity == _OTHER else None,
        "actor": {"user": _user(event)},
        "api": {"operation": event["action"] or event["event"]},
        "src_endpoint": _source(event),
        "resources": _resources(event),
    }


def _authentication(event: Json) -> Json:
    return {
        "class_uid": _AUTHENTICATION,
        "activity_id": 1,
        "user": _user(event),
        "service": {"name": "Stockade"},
        "src_endpoint": _source(event),
    }


def _egress(event: Json, destination: Json) -> Json:
    denied = event["outcome"]["status"] == "denied"
    return {
        "class_uid": _NETWORK_ACTIVITY,
        "activity_id": 5 if denied else 1,
        "profiles": ["security_control"],
        "action_id": 2 if denied else 1,
        "disposition_id": 2 if denied else 1,
        "src_endpoint": {"uid": event["resource"]["id"]},
        "dst_endpoint": destination,
    }


def _alert(event: Json) -> Json:
    kind = event["outcome"]["reason"] or event["event"]
    return {
        "class_uid": _DETECTION_FINDING,
        "activity_id": 1,
        "severity_id": _HIGH,
        "status_id": 1,  # For a finding this is "New".
        "finding_info": {"uid": event["event_id"], "title": kind, "types": [kind]},
        "resources": _resources(event),
    }


def _destination(details: Json) -> Json | None:
    host, port = details.get("destination"), details.get("port")
    if not isinstance(host, str) or not host:
        return None
    place = {"ip": host} if _is_address(host) else {"name": host}
    return _present(**place, port=port if type(port) is int and 0 < port < 65536 else None)


def _user(event: Json) -> Json:
    actor = event["actor"]
    name = actor.get("person") or actor["subject"] or actor["id"] or "anonymous"
    return _present(uid=actor["id"], uid_alt=actor.get("person_id"), name=name, type=actor["type"])


def _source(event: Json) -> Json:
    address = event["actor"]["source_ip"]
    return {"ip": address} if _is_address(address) else {"name": event.get("host") or "stockade"}


def _resources(event: Json) -> list[Json] | None:
    resource = event["resource"]
    return [_present(uid=resource["id"], type=resource["type"])] if resource["id"] else None


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return len(text) <= 40


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None and value != ""}
