"""One row lets one grantee use one resource."""

from datetime import datetime

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from stockade_gateway.core.tables import Base


class AccessGrantRow(Base):
    __tablename__ = "access_grants"
    __table_args__ = (Index("ix_access_grants_resource", "org_id", "resource", "grantee"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    """It follows from the next three, so a grant that is given again has the same one."""
    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"))
    resource: Mapped[str]
    """`secret:NAME`, `database:ID` or `app:ID`."""
    grantee: Mapped[str]
    """`key:ID`, `person:ID`, `workload:ID` or `everyone`."""
    grantee_name: Mapped[str]
    created_at: Mapped[datetime]
