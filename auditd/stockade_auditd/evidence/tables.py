"""The packs that are filed each month, and what stood along each log."""

from sqlalchemy import BigInteger, Column, Float, Integer, LargeBinary, MetaData, String, Table

from stockade_services.database import UtcDateTime

metadata = MetaData()

filed_packs = Table(
    "audit_filed_packs",
    metadata,
    Column("log", String(64), primary_key=True),
    Column("month", String(7), primary_key=True),
    Column("filed_at", UtcDateTime, nullable=False),
    Column("id", String(80)),
    Column("size_bytes", BigInteger),
    Column("kept_days", Float),
)

filed_parts = Table(
    "audit_filed_parts",
    metadata,
    Column("id", String(80), primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("filed_at", UtcDateTime, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

standings = Table(
    "audit_standings",
    metadata,
    Column("log", String(64), primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("size", BigInteger, primary_key=True),
    Column("state", LargeBinary, nullable=False),
)
