"""Volumes, and who has each."""

from sqlalchemy import UniqueConstraint
from sqlalchemy.orm import relationship

from stockade_gateway.core.tables import Base
from stockade_gateway.volumes.model import AttachmentInfo, VolumeInfo


class AttachmentRow(AttachmentInfo, Base):
    __tablename__ = "volume_attachments"


class VolumeRow(VolumeInfo, Base):
    __tablename__ = "volumes"
    __table_args__ = (UniqueConstraint("org_id", "name", name="uq_volumes_name"),)

    attachments = relationship(
        AttachmentRow,
        uselist=True,
        lazy="selectin",
        cascade="all, delete-orphan",
        order_by=AttachmentRow.created_at,
    )
