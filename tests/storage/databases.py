"""What the tests of managed PostgreSQL share."""

import subprocess

from tests.harness.programs import PATIENCE, eventually, program

TEMPLATE = "postgres-15"


def psql(url, *statements, check=True):
    """What it printed or, without `check`, the error that it must end with."""
    commands = [argument for statement in statements for argument in ("-c", statement)]
    client = program("psql", "apt-get install postgresql-client")
    done = subprocess.run(
        [client, "-XqAtw", "-v", "ON_ERROR_STOP=1", url, *commands],
        capture_output=True,
        text=True,
        timeout=120 * PATIENCE,
    )
    assert (done.returncode == 0) == check, done.stderr
    return done.stdout.strip() if check else done.stderr


def write_and_await_archive(url, statement, keys):
    """Commit, and wait until that commit's WAL segment is among the bucket's `keys()`. Nothing hurries it."""
    segment = psql(url, statement, "SELECT pg_walfile_name(pg_current_wal_lsn())")
    eventually(lambda: any(segment in key and "manifest" in key for key in keys()), "it to be archived", 90)
