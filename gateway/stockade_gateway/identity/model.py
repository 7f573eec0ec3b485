"""Orgs, people and keys, as other packages see them."""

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


class PersonInfo:
    """Someone who has signed in with an identity provider: a member of an org, or an operator."""

    id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str]
    """Empty for an operator."""
    operator_id: Mapped[str | None]
    issuer: Mapped[str]
    subject: Mapped[str]
    name: Mapped[str]
    scopes: Mapped[list[str]] = mapped_column(JSON)
    second_factor: Mapped[bool]
    """At their last sign-in."""
    created_at: Mapped[datetime]
    signed_in_at: Mapped[datetime]
    confirmed_at: Mapped[datetime]
    """When the provider last vouched for them."""
    suspended_at: Mapped[datetime | None]
    removed_at: Mapped[datetime | None]
    blocked: Mapped[bool]
    """Someone removed them, so the provider's word is not enough to come back."""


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
    person_id: Mapped[str | None] = mapped_column(index=True)
    """Its owner: who signed in for it, made it, or owns the key that made it."""
    workload_id: Mapped[str | None] = mapped_column(index=True)
    """The rule under which a workload got it."""
    authentication: Mapped[str | None]
    is_session: Mapped[bool] = mapped_column(default=False)
    """A sign-in or a workload's token gave it."""
    vouched_until: Mapped[datetime | None]
    """It moves on for as long as the provider vouches for the owner. Past it, the key is suspended."""
