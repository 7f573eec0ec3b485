"""PostgreSQL failing over, and cut off without a word."""

import asyncio
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

import pytest
from sqlalchemy import text

from stockade_services import database, postgres
from stockade_services.config import ConfigError
from tests.harness import sealed_network
from tests.harness.postgres import PostgresServer, running_postgres
from tests.harness.programs import PATIENCE, eventually, program


@contextmanager
def dropping(port):
    """Packets to and from a port vanish."""
    sealed_network.require()
    nft, table = program("nft", "apt-get install nftables"), f"inet partition{port}"
    rules = f"type filter hook input priority 0; tcp sport {port} drop; tcp dport {port} drop;"
    subprocess.run([nft, f"table {table} {{ chain input {{ {rules} }}; }}"], check=True)
    try:
        yield
    finally:
        subprocess.run([nft, f"delete table {table}"], check=True)


@contextmanager
def standby_of(primary):
    with tempfile.TemporaryDirectory(prefix="stockade-postgres-") as directory:
        standby = PostgresServer(directory)
        shutil.rmtree(f"{directory}/data")
        copy = [primary.programs / "pg_basebackup", "-d", primary.url, "-D", "data", "-RN", "-c", "fast"]
        subprocess.run(copy, check=True, **standby._as_nobody)
        try:
            standby.start()
            yield standby
        finally:
            standby.stop()


async def run(engine, statement):
    async with asyncio.timeout(30 * PATIENCE), engine.begin() as connection:
        result = await connection.execute(text(statement))
        return result.scalar() if result.returns_rows else None


async def is_an_outage(work):
    with pytest.raises(Exception) as caught:
        await work
    return database.is_outage(caught.value)


@pytest.mark.parametrize("statement", ["SELECT 1", None], ids=["sending", "waiting for a reply"])
async def test_a_holder_that_is_cut_off_loses_its_lock_and_learns_of_it(postgres_url, monkeypatch, statement):
    monkeypatch.setattr(postgres, "SILENCE_SECONDS", 2)
    async with database.open_engine(postgres_url) as engine, engine.connect() as holder:
        await database.lock(holder, "shared")
        port = await holder.scalar(text("SELECT inet_client_port()"))
        if not statement:
            asking = asyncio.create_task(holder.execute(text("SELECT pg_sleep(1)")))
            await asyncio.sleep(0.3)
        with dropping(port):
            async with asyncio.timeout(30 * PATIENCE), engine.begin() as other:
                assert await is_an_outage(holder.execute(text(statement)) if statement else asking)
                await database.lock(other, "shared")


async def test_a_wait_for_a_lock_ends_unless_the_url_says_otherwise(postgres_url, monkeypatch):
    monkeypatch.setattr(postgres, "LOCK_SECONDS", 0.1)
    async with database.open_engine(postgres_url) as engine, engine.begin() as holder:
        await database.lock(holder, "shared")
        async with engine.connect() as other:
            assert await is_an_outage(database.lock(other, "shared"))
    async with database.open_engine(f"{postgres_url}?lock_timeout=7s") as engine:
        assert await run(engine, "SHOW lock_timeout") == "7s"


async def test_writes_follow_a_failover_and_fail_as_an_outage_meanwhile(monkeypatch):
    monkeypatch.setattr(postgres, "SILENCE_SECONDS", 2)
    monkeypatch.setattr(postgres, "CONNECT_SECONDS", 1.5 * PATIENCE)
    write = "INSERT INTO notes VALUES (1) RETURNING inet_server_port()"
    with running_postgres() as first, standby_of(first) as second:
        url = f"postgresql://stockade@/postgres?host=127.0.0.1,127.0.0.1&port={second.port},{first.port}"
        async with database.open_engine(url) as engine:
            await run(engine, "CREATE TABLE notes (n int)")
            assert await run(engine, write) == first.port
            eventually(lambda: second.sql("SELECT 1 FROM pg_tables WHERE tablename = 'notes'"), "the copy")

            with dropping(first.port):
                assert await is_an_outage(run(engine, write))
                second.sql("SELECT pg_promote()")
                assert await run(engine, write) == second.port

            # A server that is demoted in place keeps its connections.
            second.sql("ALTER SYSTEM SET default_transaction_read_only = on")
            second.sql("SELECT pg_reload_conf()")
            while await run(engine, "SHOW transaction_read_only") == "off":
                await asyncio.sleep(0.05)
            assert await is_an_outage(run(engine, write))
            assert await run(engine, write) == first.port


async def test_a_server_that_cannot_be_reached_is_an_outage_and_a_wrong_name_is_not(postgres_url, tmp_path):
    async with database.open_engine(f"postgresql://stockade@/stockade?host={tmp_path}") as engine:
        assert await is_an_outage(run(engine, "SELECT 1"))
    async with database.open_engine(f"{postgres_url}_missing") as engine:
        assert not await is_an_outage(run(engine, "SELECT 1"))


@pytest.mark.parametrize("rest", ["a:1,b:2/db", "/db?host=a,b,c&port=1,2", "/db?host=127.0.0.1,elsewhere"])
async def test_a_list_of_servers_that_cannot_be_used_is_refused(rest):
    with pytest.raises(ConfigError, match="URL"):
        async with database.open_engine(f"postgresql://stockade@{rest}"):
            pass
