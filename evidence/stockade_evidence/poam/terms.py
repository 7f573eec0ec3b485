"""The events, words and deadlines that auditd and the verifier share."""

from datetime import datetime, timedelta
from typing import Literal

from stockade_evidence.entry import Json, format_time

OPENED, CLOSED, EDITED = "poam.opened", "poam.closed", "poam.edited"
DEVIATION = "deviation."
"""Then the state that it has reached. Each such record holds the whole deviation."""

Progress = Literal["open", "in-progress", "vendor-dependency", "awaiting-verification"]
"""What an owner can say of an item. Only records close one."""
Kind = Literal["false-positive", "operational-requirement", "risk-adjustment"]
Decision = Literal["approved", "rejected", "withdrawn"]
Severity = Literal["critical", "high", "medium", "low"]

_DAYS = {"critical": 30, "high": 30, "low": 180}
_RANKS = {"critical": 3, "high": 2, "low": 0}


def due(first_seen: datetime, severity: str) -> datetime:
    """A severity that is not known counts as medium."""
    return first_seen + timedelta(days=_DAYS.get(severity, 90))


def rank(severity: str) -> int:
    return _RANKS.get(severity, 1)


def dates(first_seen: datetime, due_at: datetime, closed_at: datetime | None) -> Json:
    return {
        "first_seen": format_time(first_seen),
        "due_at": format_time(due_at),
        "closed_at": closed_at and format_time(closed_at),
    }


def deviation_state(deviation: Json, when: str) -> str:
    lapsed = deviation["state"] in ("requested", "approved") and deviation["expires_at"] <= when
    return "expired" if lapsed else str(deviation["state"])
