"""A secret, as egress policies see it."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column


class SecretInfo:
    id: Mapped[str] = mapped_column(primary_key=True)
    org_id: Mapped[str] = mapped_column(ForeignKey("orgs.id"))
    name: Mapped[str]
    host: Mapped[str]
    port: Mapped[int]
    header: Mapped[str]
    sealed: Mapped[bytes]
    created_at: Mapped[datetime]

    @property
    def disabled(self) -> bool:
        """It was last set after the backup that has been restored, so it has no value."""
        return not self.sealed

    @property
    def endpoint(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def context(self) -> tuple[str, ...]:
        """What the seal is bound to. Editing the row cannot send the value to another host."""
        return ("secret", self.org_id, self.id, self.name, self.endpoint, self.header)
