"""Wrapped keys. A row whose `wrapped` is null marks a key that was destroyed and must not be made again."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.core.tables import Base


class OrgKeyRow(Base):
    __tablename__ = "org_keys"

    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"), primary_key=True)
    version: Mapped[int]
    root_kind: Mapped[str]
    root_key_id: Mapped[str]
    customer_managed: Mapped[bool]
    created_at: Mapped[datetime]
    wrapped: Mapped[bytes | None]


class DataKeyRow(Base):
    """Always wrapped by the org's current key. A destroyed one's row goes when its deletion completes."""

    __tablename__ = "data_keys"

    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"), primary_key=True)
    owner_id: Mapped[str] = mapped_column(primary_key=True)
    created_at: Mapped[datetime]
    wrapped: Mapped[bytes | None]
