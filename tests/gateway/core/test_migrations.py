import importlib
from pathlib import Path

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import stockade_gateway
from stockade_gateway.core.tables import Base
from stockade_gateway.migrations import migrate
from stockade_services import database


def _differences(connection):
    options = {"version_table": "gateway_schema_version", "compare_type": True}
    return compare_metadata(MigrationContext.configure(connection, opts=options), Base.metadata)


async def test_the_migrations_make_exactly_the_tables_that_the_code_expects(database_url):
    for path in Path(stockade_gateway.__file__).parent.glob("*/tables.py"):
        importlib.import_module(f"stockade_gateway.{path.parent.name}.tables")
    async with database.open_engine(database_url) as engine:
        async with engine.connect() as connection:
            assert await connection.run_sync(_differences), "an empty database must not pass"
        await migrate(engine, "core_0001")
        for _ in range(2):
            await migrate(engine)
        async with engine.connect() as connection:
            assert await connection.run_sync(_differences) == []
