"""Named policies, and each org's default and ceiling."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.core.tables import Base


class PolicyRow(Base):
    """One version. It never changes, but for being marked when its name is deleted."""

    __tablename__ = "egress_policies"

    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)
    document: Mapped[dict[str, Any]] = mapped_column(JSON)
    deleted_at: Mapped[datetime | None]


class OrgEgressRow(Base):
    __tablename__ = "egress_settings"

    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"), primary_key=True)
    default_policy: Mapped[str]
    ceiling: Mapped[dict[str, Any]] = mapped_column(JSON)
