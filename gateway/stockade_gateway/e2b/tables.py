"""What E2B's calls need to have remembered between them."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.core.tables import Base


class GrantRow(Base):
    """An API key has been given tokens for a sandbox, a volume or an upload. The tokens are not stored."""

    __tablename__ = "e2b_grants"

    resource_id: Mapped[str] = mapped_column(primary_key=True)
    key_id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"))


class UploadRow(Base):
    """The files of one COPY step, which wait in sealed storage for their build."""

    __tablename__ = "e2b_uploads"

    id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"), index=True)
    template: Mapped[str]
    files_hash: Mapped[str]
    stored: Mapped[bool]
    created_at: Mapped[datetime]
