"""How the HTTP API describes sandboxes and snapshots."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from stockade_gateway.core.bodies import View
from stockade_gateway.sandboxes.hooks import Hooks
from stockade_gateway.sandboxes.model import SandboxInfo, Status
from stockade_gateway.sandboxes.requests import Ending


class Lifecycle(View):
    ttl_seconds: int | None = Field(description="As last set. Null if it is persistent.")
    expires_at: datetime | None
    idle_seconds: int | None
    persistent: bool
    on_expiry: Ending
    on_idle: Ending


class Isolation(BaseModel):
    boundary: str = Field(description="`qemu-emulated` is not a security boundary.")
    guest_kernel: str


class _Stored(Lifecycle):
    id: str
    template: str
    generation: str
    status: Status
    purpose: str
    cpu: int
    memory_mb: int
    disk_mb: int
    guest_ip: str | None
    created_at: datetime
    from_snapshot: str | None
    parent_id: str | None
    timings_ms: dict[str, float] = Field(description="The stages of its last start. They overlap.")
    memory_lost: str | None = Field(
        description="Why its latest start was a boot from disk, or why it hibernates without memory."
    )
    reboots: int = Field(description="How often it has booted again from its disk.")
    ended_at: datetime | None
    end_reason: str | None
    deletion_id: str | None


class Sandbox(_Stored):
    model_config = ConfigDict(extra="allow")  # For what hooks add.

    metadata: dict[str, str]
    host: str | None
    isolation: Isolation | None
    boot_ms: int | None
    boot_mode: str


class Snapshot(View):
    id: str
    name: str | None
    sandbox_id: str
    template: str
    generation: str
    size_bytes: int = Field(description="What it takes up in storage.")
    created_at: datetime
    expires_at: datetime | None = Field(description="Set once its sandbox has ended, unless it was kept.")


def describe(hooks: Hooks, row: SandboxInfo) -> Sandbox:
    total = row.timings_ms.get("total")
    return Sandbox(
        **dict(_Stored.model_validate(row)),
        **hooks.describe(row),
        metadata=row.labels,
        host=row.host_id,
        isolation=Isolation(boundary=row.boundary, guest_kernel=row.guest_kernel or "")
        if row.boundary
        else None,
        boot_ms=None if total is None else round(total),
        boot_mode="disk" if row.memory_lost else "fork" if row.parent_id else "snapshot",
    )
