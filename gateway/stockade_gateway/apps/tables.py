"""Apps, their variables, their deploys and the logs of those."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.core.tables import Base


class AppRow(Base):
    __tablename__ = "apps"
    __table_args__ = (UniqueConstraint("org_id", "name", name="uq_apps_name"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"))
    name: Mapped[str]
    public: Mapped[bool]
    config: Mapped[dict[str, Any]] = mapped_column(JSON)
    created_at: Mapped[datetime]
    changed_at: Mapped[datetime | None]
    """The rows reflect every event about its settings and variables up to this time."""


class VariableRow(Base):
    __tablename__ = "app_variables"

    app_id: Mapped[str] = mapped_column(ForeignKey("apps.id"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    scope: Mapped[str]
    value: Mapped[str | None]
    secret_id: Mapped[str | None]
    """Names the data key of `sealed`."""
    sealed: Mapped[bytes | None]

    @property
    def disabled(self) -> bool:
        """A secret whose value a restore could not bring back."""
        return self.value is None and self.sealed is None


class Status(StrEnum):
    QUEUED = "queued"
    BUILDING = "building"
    DEPLOYING = "deploying"
    LIVE = "live"
    FAILED = "failed"
    SUPERSEDED = "superseded"
    ROLLED_BACK = "rolled_back"


UNFINISHED = (Status.QUEUED, Status.BUILDING, Status.DEPLOYING)


class DeployRow(Base):
    """An app has at most one that is live, and that one gets its traffic."""

    __tablename__ = "app_deploys"

    id: Mapped[str] = mapped_column(primary_key=True)
    app_id: Mapped[str] = mapped_column(ForeignKey("apps.id"), index=True)
    status: Mapped[str] = mapped_column(index=True)
    config: Mapped[dict[str, Any]] = mapped_column(JSON)
    grantee: Mapped[str | None]
    """Who asked for it. Its machines have only the secrets that they are granted."""
    git_ref: Mapped[str | None]
    git_commit: Mapped[str | None]
    rollback_to: Mapped[str | None]
    framework: Mapped[str | None]
    start_command: Mapped[str | None]
    snapshot_id: Mapped[str | None]
    """The finished build, from which its sandboxes start."""
    sandbox_id: Mapped[str | None]
    """Empty in a live deploy whose machine is being replaced."""
    error: Mapped[str | None]
    attempt: Mapped[int]
    """Labels its sandboxes, so that those of an earlier attempt are known as leftovers."""
    created_at: Mapped[datetime]
    live_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]


class DeployLogRow(Base):
    __tablename__ = "app_deploy_logs"

    deploy_id: Mapped[str] = mapped_column(ForeignKey("app_deploys.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    line: Mapped[str]
