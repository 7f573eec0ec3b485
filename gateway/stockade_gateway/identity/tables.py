"""Orgs, operators and keys."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.core.tables import Base
from stockade_gateway.identity.model import KeyInfo, OrgInfo


class OrgRow(OrgInfo, Base):
    __tablename__ = "orgs"


class OperatorRow(Base):
    __tablename__ = "operators"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime]
    removed_at: Mapped[datetime | None]


class KeyRow(KeyInfo, Base):
    __tablename__ = "api_keys"
