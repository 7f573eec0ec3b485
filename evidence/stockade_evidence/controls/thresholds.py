"""The limits that an operator can set. auditd records them, and a period is judged by those of its time."""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict, Field

from stockade_evidence.controls.record import Record


class Thresholds(BaseModel):
    """Each is printed in the statement of the control that uses it. For each, lower is stricter."""

    model_config = ConfigDict(extra="forbid")

    ttl_grace_seconds: int = Field(default=60, ge=0, le=86400)
    deletion_hours: int = Field(default=24, gt=0, le=8760)
    image_age_days: int = Field(default=90, gt=0, le=3650)
    scan_days: int = Field(default=31, gt=0, le=3650)
    advisory_days: int = Field(default=14, gt=0, le=366)
    clock_offset_ms: int = Field(default=1000, gt=0, le=86_400_000)
    restore_test_days: int = Field(default=7, gt=0, le=3650)
    emergency_ticket_days: int = Field(default=3, gt=0, le=3650)


def strictest(configured: Iterable[Record]) -> Thresholds:
    """Loosening a limit on a period's last day does not excuse the days before."""
    recorded = [limits for record in configured if (limits := record.details.get("thresholds"))]
    return Thresholds(
        **{
            name: min((limits.get(name, default) for limits in recorded), default=default)
            for name, default in Thresholds()
        }
    )
