"""What the log is told about a deletion."""

import hashlib
import json
from dataclasses import field
from typing import Self

from stockade_gateway.core.events import Event
from stockade_gateway.core.principal import Principal
from stockade_gateway.deletions.receipts import Receipt
from stockade_gateway.deletions.tables import DeletionRow
from stockade_protos.audit.v1 import ingest_pb2
from stockade_services.events import Status

_MOST_LISTED = 400


class _AboutDeleted(Event):
    about: str = field(repr=False)
    deletion_id: str

    def message(self, actor: Principal, status: Status = "completed", reason: str = "") -> ingest_pb2.Event:
        message = super().message(actor, status, reason)
        message.resource.type = self.about
        return message


class DeletionRequested(_AboutDeleted, name="deletion.requested", action="deletion.request"):
    pass


class DeletionCompleted(_AboutDeleted, name="deletion.completed", action="deletion.complete"):
    requested_at: str
    completed_at: str
    recoverable_until: str | None
    artifact_count: int
    artifacts_sha256: str
    artifacts: list[object]
    living_forks: list[str]
    kept_snapshots: list[str]

    @classmethod
    def of(cls, row: DeletionRow) -> Self:
        receipt = Receipt.of(row).model_dump(mode="json")
        listed = json.dumps(receipt["artifacts"], sort_keys=True, separators=(",", ":"))
        # An event has a limit on its size and a receipt has none, so a digest stands for a list that is cut.
        return cls(
            row.resource_id,
            about=row.resource_type,
            deletion_id=row.id,
            requested_at=receipt["created_at"],
            completed_at=receipt["completed_at"],
            recoverable_until=receipt["recoverable_until"],
            artifact_count=len(row.artifacts),
            artifacts_sha256=hashlib.sha256(listed.encode()).hexdigest(),
            **{
                name: receipt[name][:_MOST_LISTED] for name in ("artifacts", "living_forks", "kept_snapshots")
            },
        )


class OrgTerminated(Event, name="org.terminated", action="org.terminate", about="org"):
    slug: str
    deletion_id: str
