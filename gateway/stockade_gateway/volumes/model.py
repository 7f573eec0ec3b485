"""Volumes, as other packages see them."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import JSON, BigInteger, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column


class State(StrEnum):
    ATTACHING = "attaching"
    """A host may have it already."""
    ATTACHED = "attached"
    HIBERNATED = "hibernated"
    """It is stored, and kept for the sandbox: its memory is valid only with this very content."""
    DETACHING = "detaching"


def version_of(epoch: int, checkpoint: int | None) -> str:
    return f"{epoch}.{checkpoint}" if checkpoint else str(epoch)


class AttachmentInfo:
    volume_id: Mapped[str] = mapped_column(ForeignKey("volumes.id"), primary_key=True)
    sandbox_id: Mapped[str] = mapped_column(primary_key=True, index=True)
    """The sandbox has no row yet when a create reserves its volumes."""
    read_only: Mapped[bool]
    mount_path: Mapped[str | None]
    device: Mapped[str | None]
    state: Mapped[str]
    host_id: Mapped[str | None]
    epoch: Mapped[int] = mapped_column(BigInteger)
    """The version under which a writer's copy is to be stored."""
    created_at: Mapped[datetime]


class VolumeInfo:
    id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"))
    name: Mapped[str]
    owner_id: Mapped[str | None] = mapped_column(index=True)
    """The database whose volume it is. The API does not show such a volume."""
    size_mb: Mapped[int]
    epoch: Mapped[int] = mapped_column(BigInteger)
    """Grows whenever a writer is let in or shut out. Only the writer of this epoch can store the volume."""
    stored_epoch: Mapped[int | None] = mapped_column(BigInteger)
    """None until it is first written."""
    checkpoint: Mapped[int | None] = mapped_column(BigInteger)
    """Counts the states stored while that epoch's writer had it. None for the one that it left behind."""
    base_version: Mapped[str | None]
    """The version that the stored state is a difference from, if any."""
    pending_version: Mapped[str | None]
    """One that a host has been asked to store, and so may exist."""
    stored_at: Mapped[datetime | None]
    stored_bytes: Mapped[int] = mapped_column(BigInteger)
    hosts: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    """All that were ever given it. None if that is not known."""
    created_at: Mapped[datetime]
    attachments: Mapped[list[AttachmentInfo]]

    @property
    def size_bytes(self) -> int:
        return self.size_mb << 20

    @property
    def stored_version(self) -> str | None:
        return None if self.stored_epoch is None else version_of(self.stored_epoch, self.checkpoint)

    def attachment(self, sandbox_id: str) -> AttachmentInfo | None:
        return next((held for held in self.attachments if held.sandbox_id == sandbox_id), None)
