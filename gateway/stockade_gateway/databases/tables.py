"""Databases, what is in their archives, and who may reach them."""

from datetime import datetime, timedelta
from enum import StrEnum

from sqlalchemy import JSON, BigInteger, ForeignKey, Integer, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.core.tables import Base, now
from stockade_services.ids import new_id


class Phase(StrEnum):
    PROVISIONING = "provisioning"
    RUNNING = "running"
    RECOVERING = "recovering"
    FAILING_OVER = "failing_over"
    FAILED = "failed"


class DatabaseRow(Base):
    __tablename__ = "databases"

    id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"), index=True)
    label: Mapped[str | None]
    size: Mapped[str]
    template: Mapped[str]
    storage_mb: Mapped[int]
    always_on: Mapped[bool]
    phase: Mapped[str]
    error: Mapped[str | None]
    error_code: Mapped[str | None]
    created_at: Mapped[datetime]
    last_used_at: Mapped[datetime]

    sandbox_id: Mapped[str | None]
    """Set only once its server is ready for clients."""
    volume_id: Mapped[str | None]
    initialised: Mapped[bool]
    """Whether the volume holds a whole cluster. Until then, each attempt starts from nothing."""
    fallback_volume_id: Mapped[str | None]
    """During a failover, the volume that it had. It is deleted only once the new one works."""
    restore_from: Mapped[str | None]
    """The database whose archive fills an empty volume."""
    cloned_from: Mapped[str | None]
    target_time: Mapped[datetime | None]
    is_restore_test: Mapped[bool]
    archive_in_doubt: Mapped[bool]
    """From a restore of the gateway's own database, which forgets segments, until the next base backup."""

    sealed_password: Mapped[bytes | None]
    password_applied: Mapped[bool]
    password_reset_at: Mapped[datetime | None]
    restore_test_due_at: Mapped[datetime]
    restore_tested_at: Mapped[datetime | None]
    restore_test_passed: Mapped[bool | None]

    hosts: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    """All that were ever given the key of its archive. None if that is not known."""
    start_failures: Mapped[int] = mapped_column(default=0)
    behind_since: Mapped[datetime | None]
    """When archiving began to fail."""
    behind_alerted: Mapped[bool] = mapped_column(default=False)

    @property
    def resource(self) -> str:
        """What a grant calls it."""
        return f"database:{self.id}"

    @property
    def in_use(self) -> tuple[str | None, ...]:
        return self.sandbox_id, self.volume_id, self.fallback_volume_id


def new_database(
    org_id: str, size: str, template: str, storage_mb: int, first_test_in: timedelta
) -> DatabaseRow:
    return DatabaseRow(
        id=new_id("db"),
        org_id=org_id,
        size=size,
        template=template,
        storage_mb=storage_mb,
        always_on=False,
        phase=Phase.PROVISIONING,
        created_at=now(),
        last_used_at=now(),
        initialised=False,
        is_restore_test=False,
        archive_in_doubt=False,
        password_applied=False,
        restore_test_due_at=now() + first_test_in,
        hosts=[],
    )


class ArchivedRow(Base):
    """A base backup or a WAL segment. The row is written once the object is durable."""

    __tablename__ = "database_archive"
    __table_args__ = (
        UniqueConstraint("database_id", "lineage", "name", name="uq_database_archive_name"),
        {"sqlite_autoincrement": True},
    )

    position: Mapped[int] = mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    database_id: Mapped[str] = mapped_column(ForeignKey("databases.id"))
    lineage: Mapped[str]
    """The volume that it came from. Each restore starts a new history, with a base backup of its own."""
    name: Mapped[str]
    wal_after: Mapped[int | None] = mapped_column(BigInteger)
    """For a base backup, and only for one: it needs the segments that come after this position."""
    stored_bytes: Mapped[int] = mapped_column(BigInteger)
    created_at: Mapped[datetime]


class GrantRow(Base):
    __tablename__ = "database_grants"
    __table_args__ = (UniqueConstraint("grantee_id", "port", name="uq_database_grants_port"),)

    database_id: Mapped[str] = mapped_column(ForeignKey("databases.id"), primary_key=True)
    grantee_id: Mapped[str] = mapped_column(primary_key=True)
    """A sandbox's id or an app's."""
    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"))
    port: Mapped[int]
    """On the loopback of the grantee's guest."""
    created_at: Mapped[datetime]
