"""A real PostgreSQL on loopback."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.harness import sealed_network
from tests.harness.programs import eventually, free_port, program, running

_numbers = itertools.count()


@pytest.fixture(scope="session")
def postgres_server():
    """`(URL without a database, directory of the programs)`."""
    sealed_network.require()
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs = Path(installed[-1] if installed else program("initdb", "apt-get install postgresql")).parent
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="stockade-postgres-") as directory:
        shutil.chown(directory, "nobody")
        data = f"{directory}/data"
        as_nobody = {"user": "nobody", "cwd": directory, "env": {"PATH": os.defpath}}
        initdb = [programs / "initdb", "-D", data, "-U", "stockade", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(initdb, check=True, capture_output=True, **as_nobody)
        server = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", directory]
        with running(server, f"{directory}/log", signal.SIGQUIT, **as_nobody):
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            eventually(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL")
            yield f"postgresql://stockade@127.0.0.1:{port}", programs


@pytest.fixture
def postgres_url(postgres_server):
    """A new, empty database."""
    server, programs = postgres_server
    name = f"test{next(_numbers)}"
    subprocess.run(
        [programs / "psql", "-Xq", f"{server}/postgres", "-c", f"CREATE DATABASE {name}"], check=True
    )
    return f"{server}/{name}"


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """A new, empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.db"
    return request.getfixturevalue("postgres_url")
