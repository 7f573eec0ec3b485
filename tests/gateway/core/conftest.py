import subprocess

import pytest

from tests.harness.stack import running_stack

BRISK = {
    "RECONCILE_SECONDS": "0.5",
    "SWEEP_SECONDS": "0.3",
    "LOST_AFTER_SECONDS": "6",
    "OVERRUN_GRACE_SECONDS": "600",
    "ORPHAN_SNAPSHOT_SECONDS": "4",
    "KEEPALIVE_SECONDS": "1",
}


@pytest.fixture(scope="package")
def brisk(postgres_server):
    """An install whose gateway is on PostgreSQL and has short timers. `sql` runs a query there."""
    server, programs = postgres_server

    def sql(query, database="gateway"):
        command = [programs / "psql", "-XqAt", "-v", "ON_ERROR_STOP=1", f"{server}/{database}", "-c", query]
        lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
        return [line.split("|") for line in lines]

    sql("CREATE DATABASE gateway", "postgres")
    settings = {**BRISK, "DATABASE_URL": f"{server}/gateway"}
    with running_stack({f"STOCKADE_GATEWAY_{name}": value for name, value in settings.items()}) as stack:
        stack.sql = sql
        yield stack
    sql("DROP DATABASE gateway", "postgres")
