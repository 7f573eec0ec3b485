"""SQLite and PostgreSQL behind one SQLAlchemy engine, with Alembic migrations."""

import hashlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, DateTime, Dialect, TypeDecorator, event, func, make_url, select
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from stockade_services.config import ConfigError
from stockade_services.tls import is_loopback

_DRIVERS = {
    "sqlite": "sqlite+aiosqlite",
    "postgres": "postgresql+asyncpg",
    "postgresql": "postgresql+asyncpg",
}
# secure_delete overwrites freed pages, which would otherwise keep erased keys and event bodies.
_SQLITE_PRAGMAS = (
    "busy_timeout=30000",
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "secure_delete=ON",
)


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
    parsed = make_url(url).set(drivername=_DRIVERS[scheme])
    if scheme == "sqlite":
        engine = create_async_engine(parsed, hide_parameters=True)
        event.listen(engine.sync_engine, "connect", _tune_sqlite)
    else:
        _require_stated_tls(parsed)
        # Only asyncpg's own parser understands sslmode, sslrootcert, sslcert and sslkey.
        dsn = parsed.set(drivername="postgresql").render_as_string(hide_password=False)
        engine = create_async_engine(
            parsed.set(query={}),
            connect_args={"dsn": dsn, "host": parsed.host or parsed.query.get("host"), "timeout": 10},
            hide_parameters=True,
            pool_pre_ping=True,
        )
    try:
        yield engine
    finally:
        await engine.dispose()


def is_outage(error: BaseException) -> bool:
    """Whether the database is to blame, so that the same request may succeed later."""
    if isinstance(error, OperationalError | InterfaceError | ConnectionError):
        return True
    # asyncpg raises this between a dying server's last message and the close of its socket.
    return isinstance(error, DBAPIError) and type(error.orig).__name__ == "InternalClientError"


def _require_stated_tls(url: URL) -> None:
    """The default mode checks no certificate, and falls back on plaintext."""
    hosts = [url.host] if url.host else url.normalized_query.get("host", ())
    if "sslmode" not in url.query and not all(host.startswith("/") or is_loopback(host) for host in hosts):
        raise ConfigError(
            "The database is on another machine, so its URL must say how it is protected. "
            "Add ?sslmode=verify-full&sslrootcert=/path/to/ca.pem."
        )


def _tune_sqlite(connection: Any, _: object) -> None:
    cursor = connection.cursor()
    for pragma in _SQLITE_PRAGMAS:
        cursor.execute(f"PRAGMA {pragma}")
    cursor.close()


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
        await lock(connection, f"{service} migrations")
        await connection.run_sync(upgrade)
