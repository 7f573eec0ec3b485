"""Generations, builds, findings and policies. An empty `org_id` is the platform's."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, Index
from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.core.tables import Base
from stockade_gateway.templates.model import BuildInfo, BuildLine, FindingInfo, GenerationInfo


class GenerationRow(GenerationInfo, Base):
    __tablename__ = "generations"
    __table_args__ = (Index("ix_generations_template", "template", "org_id"),)


class FindingRow(FindingInfo, Base):
    __tablename__ = "findings"


class BuildRow(BuildInfo, Base):
    __tablename__ = "template_builds"


class BuildLogRow(BuildLine, Base):
    __tablename__ = "template_build_logs"


class ApprovalPolicyRow(Base):
    __tablename__ = "template_policies"

    org_id: Mapped[str] = mapped_column(primary_key=True)
    policy: Mapped[dict[str, Any]] = mapped_column(JSON)


class CachedStepRow(Base):
    __tablename__ = "template_cached_steps"

    id: Mapped[str] = mapped_column(primary_key=True)
    """Also names the blob that holds the step's layer, and that blob's key."""
    org_id: Mapped[str]
    template: Mapped[str]
    key: Mapped[str] = mapped_column(index=True)
    stored_bytes: Mapped[int] = mapped_column(BigInteger)
    created_at: Mapped[datetime]
    used_at: Mapped[datetime]
