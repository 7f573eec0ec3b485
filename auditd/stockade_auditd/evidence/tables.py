"""The packs that are filed each month."""

from sqlalchemy import Column, LargeBinary, MetaData, String, Table

from stockade_services.database import UtcDateTime

metadata = MetaData()

filed_packs = Table(
    "audit_filed_packs",
    metadata,
    Column("log", String(64), primary_key=True),
    Column("month", String(7), primary_key=True),
    Column("filed_at", UtcDateTime, nullable=False),
    Column("archive", LargeBinary, nullable=False),
)
