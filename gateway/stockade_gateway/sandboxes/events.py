"""What the gateway tells the log about sandboxes and snapshots. Hosts record all that they see themselves."""

from dataclasses import field
from datetime import datetime
from typing import Any, Self

from stockade_gateway.core.events import Event
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_protos.audit.v1 import ingest_pb2
from stockade_services.events import Status

_STARTS = {"fork": "sandbox.fork", "wake": "sandbox.wake"}


class SandboxEvent(Event):
    """It names the sandbox's host and image, as a host's own would."""

    sandbox: SandboxInfo = field(repr=False)

    @classmethod
    def of(cls, sandbox: SandboxInfo, **details: Any) -> Self:
        return cls(sandbox.id, sandbox=sandbox, **details)

    def message(self, actor: Principal, status: Status = "completed", reason: str = "") -> ingest_pb2.Event:
        message = super().message(actor, status, reason)
        message.host = self.sandbox.host_id or ""
        message.image.template, message.image.generation = self.sandbox.template, self.sandbox.generation
        return message


class SandboxLost(SandboxEvent, name="sandbox.lost", action="sandbox.reconcile", about="sandbox"):
    pass


class SandboxFound(SandboxEvent, name="sandbox.found", action="sandbox.reconcile", about="sandbox"):
    pass


class SandboxMoved(SandboxEvent, name="sandbox.moved", action="sandbox.wake", about="sandbox"):
    from_host: str
    to_host: str
    parent_id: str | None

    def message(self, actor: Principal, status: Status = "completed", reason: str = "") -> ingest_pb2.Event:
        message = super().message(actor, status, reason)
        message.action = _STARTS[reason]
        return message


class DeadlineChanged(
    SandboxEvent, name="sandbox.deadline_changed", action="sandbox.set_lifetime", about="sandbox"
):
    expires_at: datetime
    previous_expires_at: datetime | None
    persistent: bool


class SandboxDestroyed(SandboxEvent, name="sandbox.destroyed", action="sandbox.destroy", about="sandbox"):
    hibernated: bool
    persistent: bool

    def message(self, actor: Principal, status: Status = "completed", reason: str = "") -> ingest_pb2.Event:
        message, row = super().message(actor, status, reason), self.sandbox
        message.lifetime_ms = max(0, int((now() - (row.started_at or now())).total_seconds() * 1000))
        message.data_disposition = "hibernated_image_key_destroyed" if self.hibernated else "unverified"
        message.isolation.boundary, message.isolation.guest_kernel = (
            row.boundary or "",
            row.guest_kernel or "",
        )
        return message


class SandboxRefused(Event, name="sandbox.refused", action="sandbox.create", about="sandbox"):
    origin: str
    from_snapshot: str | None
    parent_id: str | None
    image: tuple[str, str] = field(repr=False)

    def message(self, actor: Principal, status: Status = "completed", reason: str = "") -> ingest_pb2.Event:
        message = super().message(actor, status, reason)
        message.action = _STARTS.get(self.origin, message.action)
        message.image.template, message.image.generation = self.image
        return message


class SandboxForked(Event, name="sandbox.forked", action="sandbox.fork", about="sandbox"):
    children: list[str]
    from_host: str
    to_host: str


class SandboxPromoted(Event, name="sandbox.promoted", action="sandbox.promote", about="sandbox"):
    tree_id: str
    deleted: list[str]


class SnapshotKept(Event, name="snapshot.kept", action="snapshot.keep", about="snapshot"):
    sandbox_id: str


class SnapshotDeleted(Event, name="snapshot.deleted", action="snapshot.delete", about="snapshot"):
    sandbox_id: str
    kind_: str
    deletion_id: str
