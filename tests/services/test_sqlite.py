"""Brief statements stay on the event loop. Long ones, and those that wait for a lock, never do."""

import asyncio

import pytest
from sqlalchemy import text

from stockade_services import database, sqlite

NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT :rows) SELECT i FROM n"
COUNT = f"SELECT count(*) FROM ({NUMBERS})"


@pytest.fixture
async def engine(tmp_path):
    async with database.open_engine(f"sqlite:///{tmp_path}/test.db") as engine:
        async with engine.begin() as connection:
            await connection.execute(text("CREATE TABLE t (n INTEGER PRIMARY KEY)"))
        yield engine


async def left_the_loop(statement):
    turned = []
    asyncio.get_running_loop().call_soon(turned.append, True)
    result = await statement
    return bool(turned), result


async def test_a_long_read_leaves_the_loop_and_undoes_nothing_of_its_transaction(engine):
    async with engine.begin() as connection:
        await connection.execute(text("INSERT INTO t VALUES (1)"))
        assert await left_the_loop(connection.scalar(text(COUNT), {"rows": 3})) == (False, 3)
        assert await left_the_loop(connection.scalar(text(COUNT), {"rows": 200_000})) == (True, 200_000)
        await connection.execute(text("INSERT INTO t VALUES (2)"))
    async with engine.connect() as connection:
        assert list(await connection.scalars(text("SELECT n FROM t"))) == [1, 2]


async def test_a_writer_waits_for_another_without_holding_the_loop(engine):
    async def second():
        async with engine.begin() as connection:
            await connection.execute(text("INSERT INTO t VALUES (2)"))

    async with engine.begin() as connection:
        await connection.execute(text("INSERT INTO t VALUES (1)"))
        waiting = asyncio.create_task(second())
        await asyncio.sleep(0.1)
        assert not waiting.done()
    await waiting
    async with engine.connect() as connection:
        assert await connection.scalar(text("SELECT count(*) FROM t")) == 2


@pytest.mark.parametrize("count", [0, 1, 32, 33, 30_000])
async def test_rows_and_counts_are_the_same_wherever_a_statement_runs(engine, count):
    async with engine.begin() as connection:
        await connection.execute(text("INSERT INTO t VALUES (-1)"))
        if count:
            added = await connection.execute(
                text("INSERT INTO t VALUES (:n)"), [{"n": n} for n in range(count)]
            )
            assert added.rowcount == count
        stream = await connection.stream_scalars(text("SELECT n FROM t WHERE n >= 0"))
        assert [n async for n in stream] == list(range(count))
        assert len((await connection.execute(text("DELETE FROM t RETURNING n"))).all()) == count + 1


async def test_a_close_ends_when_the_connection_is_stopped_meanwhile(tmp_path):
    connection = await sqlite.Connection(str(tmp_path / "test.db"))
    closing = asyncio.create_task(connection.close())
    await asyncio.sleep(0)
    connection.stop()
    await asyncio.wait_for(closing, 30)
