"""Sandboxes and snapshots. A row stays for `finished_days` after its end, as provenance."""

from sqlalchemy import Index, UniqueConstraint

from stockade_gateway.core.tables import Base
from stockade_gateway.sandboxes.model import SandboxInfo, SnapshotInfo


class SandboxRow(SandboxInfo, Base):
    __tablename__ = "sandboxes"
    __table_args__ = (
        UniqueConstraint("org_id", "idempotency_key", name="uq_sandboxes_idempotency"),
        Index("ix_sandboxes_org", "org_id", "status", "created_at"),
        Index("ix_sandboxes_status", "status", "host_id"),
    )


class SnapshotRow(SnapshotInfo, Base):
    __tablename__ = "snapshots"
    __table_args__ = (
        Index("ix_snapshots_org", "org_id", "status"),
        Index("ix_snapshots_expiry", "status", "expires_at"),
    )
