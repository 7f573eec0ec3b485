"""What every package's tables derive from, and the rows that commit beside a change."""

from datetime import UTC, datetime
from typing import ClassVar

from sqlalchemy import BigInteger, Integer, Table
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from stockade_services.database import UtcDateTime


class Base(DeclarativeBase):
    __table__: ClassVar[Table]
    type_annotation_map = {datetime: UtcDateTime}  # noqa: RUF012


def now() -> datetime:
    return datetime.now(UTC)


class PendingEventRow(Base):
    """An event that auditd has yet to acknowledge."""

    __tablename__ = "pending_events"
    __table_args__ = {"sqlite_autoincrement": True}  # noqa: RUF012

    position: Mapped[int] = mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    producer: Mapped[str]
    entry: Mapped[bytes]
    """A SequencedEvent."""


class EventCounterRow(Base):
    """Numbers one log's events as they commit, so that one which never arrives leaves a gap."""

    __tablename__ = "event_counters"

    org_id: Mapped[str] = mapped_column(primary_key=True)
    producer: Mapped[str]
    last: Mapped[int] = mapped_column(BigInteger)


class JobRow(Base):
    """Work that has yet to finish. The row goes when it has."""

    __tablename__ = "jobs"

    kind: Mapped[str] = mapped_column(primary_key=True)
    arguments: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str]
    created_at: Mapped[datetime]
    due_at: Mapped[datetime] = mapped_column(index=True)
    """While it runs, when its lease ends."""
    again_at: Mapped[datetime | None]
    """Set when it is queued while it runs, as that run may have missed the reason."""
    lease: Mapped[str | None]
    failures: Mapped[int]
    error: Mapped[str | None]
    """The code of the last failure. A message could hold a customer's words."""
