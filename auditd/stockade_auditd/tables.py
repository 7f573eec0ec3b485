"""auditd's tables. The migrations add triggers that refuse updates and early deletes.

Times are milliseconds since the epoch, so that triggers compare them alike on both databases.
"""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import Any

from sqlalchemy import (
    ARRAY,
    JSON,
    BigInteger,
    BindParameter,
    Boolean,
    Column,
    ColumnElement,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    any_,
    bindparam,
    event,
    func,
    select,
    text,
    type_coerce,
)
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from stockade_services import database

metadata = MetaData()

Key = Text().with_variant(Text(collation="C"), "postgresql")
"""Indexed text. Comparing bytes is faster than a locale's order, and no library upgrade changes it."""

logs = Table(
    "audit_logs",
    metadata,
    Column("log", Key, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("frontier", LargeBinary, nullable=False),
    Column("own_sequence", BigInteger, nullable=False),
)

headers = Table(
    "audit_headers",
    metadata,
    Column("log", Key, primary_key=True),
    Column("idx", BigInteger, primary_key=True),
    Column("event_id", Key, nullable=False),
    Column("header", Text, nullable=False),
    Index("audit_headers_by_event_id", "event_id", "log", unique=True),
)

bodies = Table(
    "audit_bodies",
    metadata,
    Column("log", Key, primary_key=True),
    Column("idx", BigInteger, primary_key=True),
    Column("event", Key, nullable=False),
    Column("retention_class", Text, nullable=False),
    Column("resource_id", Key, nullable=False),
    Column("related_id", Key),
    Column("request_id", Key),
    Column("actor_id", Text, nullable=False),
    Column("occurred_ms", BigInteger, nullable=False),
    Column("expires_ms", BigInteger),
    Column("salt", LargeBinary, nullable=False),
    Column("body", Text, nullable=False),
    Index("audit_bodies_by_event", "log", "event", "idx"),
    Index("audit_bodies_by_resource", "resource_id", "log", "idx"),
    Index("audit_bodies_by_time", "log", "occurred_ms", "idx"),
    Index("audit_bodies_by_expiry", "log", "expires_ms"),
    *(
        Index(
            f"audit_bodies_by_{name}",
            f"{name}_id",
            "log",
            "idx",
            sqlite_where=text(f"{name}_id IS NOT NULL"),
            postgresql_where=text(f"{name}_id IS NOT NULL"),
        )
        for name in ("related", "request")
    ),
)

nodes = Table(
    "audit_nodes",
    metadata,
    Column("log", Key, primary_key=True),
    Column("node", BigInteger, primary_key=True),
    Column("hash", LargeBinary, nullable=False),
)

holds = Table(
    "audit_holds",
    metadata,
    Column("log", Key, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("resource_id", Key, nullable=False),
    Column("reason", Text, nullable=False),
    Column("placed_by", Text, nullable=False),
    Column("placed_ms", BigInteger, nullable=False),
)

signing_keys = Table(
    "audit_signing_keys",
    metadata,
    Column("generation", Integer, primary_key=True, autoincrement=False),
    Column("public", Text, nullable=False),
    Column("sealed_private", LargeBinary),
    Column("rotation", Text),
)

origins = Table(
    "audit_origins",
    metadata,
    Column("origin", Text, primary_key=True),
    Column("log", Text, nullable=False),
)
"""Only those begun after a restore. Of one log's, the one that sorts last is in use."""

archived = Table(
    "audit_archived",
    metadata,
    Column("log", Key, primary_key=True),
    Column("checkpoint", Text, nullable=False),
    Column("segments_end", BigInteger, nullable=False),
)

segments = Table(
    "audit_segments",
    metadata,
    Column("log", Key, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("retention_class", Text, primary_key=True),
    Column("stop", BigInteger, nullable=False),
    Column("expires_ms", BigInteger, nullable=False),
)

webhooks = Table(
    "audit_webhooks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("log", Key, nullable=False),
    Column("destination", Text, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Column("events", Text, nullable=False),
    Column("ocsf", Boolean, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
    Column("next_idx", BigInteger, nullable=False),
    Column("due_ms", BigInteger, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("last_error", Text, nullable=False),
)


@asynccontextmanager
async def open_engine(url: str) -> AsyncIterator[AsyncEngine]:
    async with database.open_engine(url) as engine:
        if engine.dialect.name == "postgresql":
            event.listen(engine.sync_engine, "connect", _prefer_indexes)
        yield engine


def _prefer_indexes(connection: Any, _: object) -> None:
    """For each new PostgreSQL connection.

    A plan made while a log was short scans the table, and stays cached while the log outgrows it.
    """
    connection.run_async(lambda driver: driver.execute("SET enable_seqscan = off; SET jit = off"))


def among(connection: AsyncConnection, column: Column[Any], values: Collection[Any]) -> ColumnElement[bool]:
    """`column IN values` with one parameter, so any number of values share one prepared statement."""
    return among_parameter(connection.dialect.name, column, bindparam(None, list(values)))


def among_parameter(dialect: str, column: Column[Any], values: BindParameter[Any]) -> ColumnElement[bool]:
    """As `among`, for a statement that is made once and given its list each time."""
    if dialect == "postgresql":
        return column == any_(
            type_coerce(values, ARRAY(Text if column.type.python_type is str else BigInteger))
        )
    return column.in_(select(func.json_each(type_coerce(values, JSON)).table_valued("value")))


def index_text(value: str) -> str:
    """A value as an indexed column holds it: PostgreSQL takes no NUL and no long index key."""
    return value[:256].replace("\0", "\ufffd")
