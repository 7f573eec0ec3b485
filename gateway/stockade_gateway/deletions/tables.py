"""A deletion is its own job and its own receipt."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.tables import Base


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
    due_at: Mapped[datetime | None] = mapped_column(index=True)
    """When to work on it next. None once it is complete and its event is in the outbox."""
    alerted: Mapped[bool]
    requested_event_id: Mapped[str]
    completed_event_id: Mapped[str | None]
    """The ids are kept so that an event that is posted again after a crash is stored once."""
