"""What operators have said about each host."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.core.tables import Base


class HostRow(Base):
    __tablename__ = "hosts"

    id: Mapped[str] = mapped_column(primary_key=True)
    hostd: Mapped[str]
    snapshotd: Mapped[str]
    configured: Mapped[bool]
    """It came from the settings, and counts only while they name it: a restored copy must not call it."""
    state: Mapped[str]
    region: Mapped[str]
    dedicated_org_id: Mapped[str | None] = mapped_column(ForeignKey("orgs.id"))
    heard_at: Mapped[datetime]
    """By any gateway. It is kept up only where there can be several."""
