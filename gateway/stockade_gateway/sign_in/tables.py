"""Identity providers, refresh tokens, terminals' codes, and the rules for workloads."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.core.tables import Base


class ProviderRow(Base):
    __tablename__ = "sign_in_providers"

    org_id: Mapped[str] = mapped_column(primary_key=True)
    """Empty for the operators' provider, which follows the settings."""
    id: Mapped[str]
    policy: Mapped[dict[str, Any]] = mapped_column(JSON)
    sealed_secret: Mapped[bytes | None]
    """The operators' is in the settings. An org's is missing only when a restore lost it."""
    saved_at: Mapped[datetime]


class TokenRow(Base):
    """The refresh token with which the provider is asked whether it still vouches for a person."""

    __tablename__ = "sign_in_tokens"

    person_id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str] = mapped_column(index=True)
    sealed: Mapped[bytes]


class CodeRow(Base):
    """A session that a terminal has yet to collect."""

    __tablename__ = "sign_in_codes"

    digest: Mapped[str] = mapped_column(primary_key=True)
    sealed_key: Mapped[bytes]
    expires_at: Mapped[datetime]


class RuleRow(Base):
    __tablename__ = "workload_rules"
    __table_args__ = (UniqueConstraint("org_id", "name"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str]
    name: Mapped[str]
    rule: Mapped[dict[str, Any]] = mapped_column(JSON)
    created_at: Mapped[datetime]
    saved_at: Mapped[datetime]
