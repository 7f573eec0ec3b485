"""SQLite and PostgreSQL behind one SQLAlchemy engine, with Alembic migrations."""

import hashlib
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import Connection, DateTime, Dialect, TypeDecorator, event, func, make_url, select
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from stockade_services import disk, sqlite
from stockade_services.config import ConfigError

_DRIVERS = {
    "sqlite": "sqlite+aiosqlite",
    "postgres": "postgresql+asyncpg",
    "postgresql": "postgresql+asyncpg",
}
_READ_ONLY = "25006"
# A lost connection, a deadlock, no resources, a lock not had in time, a shutdown or a timeout, failed I/O.
_PASSING_STATES = ("08", "40", "53", "55P03", "57", "58", _READ_ONLY)


class UtcDateTime(TypeDecorator[datetime]):
    """A moment that comes back in UTC from both databases."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


@asynccontextmanager
async def open_engine(url: str) -> AsyncIterator[AsyncEngine]:
    """`url` is `sqlite:///PATH` or `postgresql://…`."""
    scheme = url.partition(":")[0].partition("+")[0]
    if scheme not in _DRIVERS:
        raise ConfigError("A database URL starts with sqlite:/// or postgresql://.")
    try:
        parsed = make_url(url).set(drivername=_DRIVERS[scheme])
    except (ArgumentError, ValueError):
        raise ConfigError(
            "The database URL cannot be read. Name several servers as ?host=a,b&port=5432,5433."
        ) from None
    if scheme == "sqlite":
        path = os.path.abspath(parsed.database or "")
        engine = create_async_engine(
            parsed, async_creator=lambda: sqlite.Connection(path), hide_parameters=True
        )
        event.listen(engine.sync_engine, "commit", lambda _: disk.make_room())
    else:
        from stockade_services.postgres import Connector  # Imports asyncpg.

        engine = create_async_engine(
            parsed.set(query={}),
            async_creator=Connector(parsed.set(drivername="postgresql")).connect,
            hide_parameters=True,
            pool_pre_ping=True,
        )
        event.listen(engine.sync_engine, "handle_error", _leave_a_demoted_server)
    try:
        yield engine
    finally:
        await engine.dispose()


def is_outage(error: BaseException) -> bool:
    """Whether the database is to blame, so that the same request may succeed later."""
    if isinstance(error, OperationalError | InterfaceError | ConnectionError | PoolTimeout):
        return True
    if isinstance(error, DBAPIError):
        # asyncpg raises the latter between a dying server's last message and the close of its socket.
        if error.connection_invalidated or type(error.orig).__name__ == "InternalClientError":
            return True
        error = error.orig or error
    return str(getattr(error, "sqlstate", "")).startswith(_PASSING_STATES)


def _leave_a_demoted_server(context: ExceptionContext) -> None:
    """A failover can leave connections open to a server that no longer takes writes. This drops them all."""
    if getattr(context.original_exception, "sqlstate", None) == _READ_ONLY:
        context.is_disconnect = True


async def lock(connection: AsyncConnection, name: str) -> None:
    """Keep every other holder of `name` out until this transaction ends. Call it before any write."""
    if connection.dialect.name == "sqlite":
        raw = (await connection.get_raw_connection()).driver_connection
        if not (raw and raw.in_transaction):
            await connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        await connection.execute(select(func.pg_advisory_xact_lock(key)))


async def migrate(engine: AsyncEngine, service: str, versions: Sequence[Path], target: str = "heads") -> None:
    """Apply the Alembic revisions in the `versions` directories, all of them or none.

    Each service has its own version table, so that several can share one database.
    """
    from alembic import command, config, util
    from alembic.script.revision import ResolutionError

    settings = config.Config()
    settings.set_main_option("script_location", str(Path(__file__).with_name("alembic_env")))
    settings.set_main_option("path_separator", "newline")
    settings.set_main_option("version_locations", "\n".join(map(str, versions)).replace("%", "%%"))

    def upgrade(connection: Connection) -> None:
        settings.attributes.update(connection=connection, version_table=f"{service}_schema_version")
        try:
            command.upgrade(settings, target)
        except util.CommandError as error:
            if not isinstance(error.__cause__, ResolutionError):
                raise
            raise ConfigError(
                f"The database of {service} has a schema that this release does not know ({error}). "
                "Run the release that wrote it, or a later one."
            ) from None

    async with engine.begin() as connection:
        if connection.dialect.name == "postgresql":  # Migrating a large table may take any time.
            for limit in ("lock_timeout", "statement_timeout"):
                await connection.exec_driver_sql(f"SET LOCAL {limit} = 0")
        await lock(connection, f"{service} migrations")
        await connection.run_sync(upgrade)
