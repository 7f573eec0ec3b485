"""Orgs and keys, as other packages see them."""

from datetime import datetime

from sqlalchemy import JSON, BigInteger, Float, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column


class OrgInfo:
    id: Mapped[str] = mapped_column(primary_key=True)
    slug: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    max_ttl_seconds: Mapped[int]
    max_sandboxes: Mapped[int]
    max_vcpus: Mapped[int] = mapped_column(BigInteger)
    max_memory_mb: Mapped[int] = mapped_column(BigInteger)
    max_disk_mb: Mapped[int] = mapped_column(BigInteger)
    max_stored_mb: Mapped[int] = mapped_column(BigInteger)
    allow_persistent: Mapped[bool]
    region: Mapped[str]
    """Its machines run only on hosts of this region. Empty for any."""
    requests_per_second: Mapped[float] = mapped_column(Float)
    busy_until: Mapped[float] = mapped_column(Float, default=0)
    created_at: Mapped[datetime]
    terminated_at: Mapped[datetime | None]


class KeyInfo:
    """An org's key has `org_id`, an operator's has `operator_id`, and a break-glass key has both."""

    id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str | None] = mapped_column(ForeignKey("orgs.id"), index=True)
    operator_id: Mapped[str | None] = mapped_column(ForeignKey("operators.id"))
    backer_id: Mapped[str | None]
    """The operator who made this key of an org, or made the key that made it."""
    sandbox_id: Mapped[str | None]
    name: Mapped[str]
    prefix: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    scopes: Mapped[list[str]] = mapped_column(JSON)
    created_by: Mapped[str]
    created_at: Mapped[datetime]
    expires_at: Mapped[datetime | None]
    revoked_at: Mapped[datetime | None]
