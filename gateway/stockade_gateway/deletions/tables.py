"""A deletion's receipt, which is filled in as its artifacts go."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.core.tables import Base


class DeletionRow(Base):
    __tablename__ = "deletions"
    __table_args__ = (Index("ix_deletions_resource", "org_id", "resource_id"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str | None] = mapped_column(ForeignKey("orgs.id"))
    """None for what the platform itself owned."""
    resource_type: Mapped[str]
    resource_id: Mapped[str]
    caller: Mapped[bytes]
    artifacts: Mapped[list[dict[str, Any]]] = mapped_column(JSON)
    living_forks: Mapped[list[str]] = mapped_column(JSON)
    kept_snapshots: Mapped[list[str]] = mapped_column(JSON)
    created_at: Mapped[datetime]
    completed_at: Mapped[datetime | None]
    recoverable_until: Mapped[datetime | None]
    attempts: Mapped[int]
    waiting_for: Mapped[str | None]
    alerted: Mapped[bool]
