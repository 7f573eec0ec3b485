"""Sealed secrets, and each org's certificate authority."""

from datetime import datetime

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.core.tables import Base


class SecretRow(Base):
    __tablename__ = "secrets"
    __table_args__ = (UniqueConstraint("org_id", "name", name="uq_secrets_name"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"))
    name: Mapped[str]
    host: Mapped[str]
    port: Mapped[int]
    header: Mapped[str]
    sealed: Mapped[bytes]
    created_at: Mapped[datetime]

    @property
    def endpoint(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def context(self) -> tuple[str, ...]:
        """What the seal is bound to. Editing the row cannot send the value to another host."""
        return ("secret", self.org_id, self.id, self.name, self.endpoint, self.header)


class AuthorityRow(Base):
    __tablename__ = "secret_authorities"

    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"), primary_key=True)
    certificate: Mapped[str]
    sealed_key: Mapped[bytes]
