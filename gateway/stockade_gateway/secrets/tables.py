"""Sealed secrets, and each org's certificate authority."""

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.core.tables import Base
from stockade_gateway.secrets.model import SecretInfo


class SecretRow(SecretInfo, Base):
    __tablename__ = "secrets"
    __table_args__ = (UniqueConstraint("org_id", "name", name="uq_secrets_name"),)


class AuthorityRow(Base):
    __tablename__ = "secret_authorities"

    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"), primary_key=True)
    certificate: Mapped[str]
    sealed_key: Mapped[bytes]
