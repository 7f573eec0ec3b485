import asyncio
import subprocess

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from stockade_gateway.http.errors import explain
from stockade_services.database import open_engine


@pytest.mark.parametrize("turns", range(5))
async def test_a_connection_that_the_server_ends_is_an_outage(postgres_server, postgres_url, turns):
    """With each turn of the loop the driver has seen more: nothing, the server's last message, the close."""
    async with open_engine(postgres_url) as engine, engine.connect() as connection:
        pid = await connection.scalar(text("SELECT pg_backend_pid()"))
        end = [postgres_server[1] / "psql", postgres_url, "-c", f"SELECT pg_terminate_backend({pid}, 30000)"]
        subprocess.run(end, check=True, stdout=subprocess.DEVNULL)  # The loop must not turn.
        for _ in range(turns):
            await asyncio.sleep(0)
        with pytest.raises(DBAPIError) as caught:
            await connection.scalar(text("SELECT pg_backend_pid()"))
        await connection.invalidate()
    assert explain(caught.value).code == "database_unavailable"


async def test_a_faulty_query_is_no_outage(postgres_url):
    async with open_engine(postgres_url) as engine, engine.connect() as connection:
        with pytest.raises(DBAPIError) as caught:
            await connection.scalar(text("SELECT missing"))
    assert explain(caught.value).code == "internal"
