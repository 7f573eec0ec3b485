"""What every feature's tables derive from."""

from datetime import UTC, datetime

from sqlalchemy.orm import DeclarativeBase

from stockade_services.database import UtcDateTime

__all__ = ["Base", "UtcDateTime", "now"]


class Base(DeclarativeBase):
    type_annotation_map = {datetime: UtcDateTime}  # noqa: RUF012


def now() -> datetime:
    return datetime.now(UTC)
