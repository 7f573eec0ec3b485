"""Orgs, operators, people and keys."""

from datetime import datetime

from sqlalchemy import UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.core.tables import Base
from stockade_gateway.identity.model import KeyInfo, OrgInfo, PersonInfo


class OrgRow(OrgInfo, Base):
    __tablename__ = "orgs"


class OperatorRow(Base):
    __tablename__ = "operators"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime]
    removed_at: Mapped[datetime | None]


class PersonRow(PersonInfo, Base):
    __tablename__ = "people"
    __table_args__ = (UniqueConstraint("org_id", "issuer", "subject"),)


class KeyRow(KeyInfo, Base):
    __tablename__ = "api_keys"
