"""A real PostgreSQL on loopback."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.harness import sealed_network
from tests.harness.programs import PATIENCE, eventually, free_port, program, running

_numbers = itertools.count()


class PostgresServer:
    def __init__(self, directory):
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        initdb = Path(installed[-1] if installed else program("initdb", "apt-get install postgresql"))
        self.programs = initdb.parent
        self.port = free_port()
        self.url = f"postgresql://stockade@127.0.0.1:{self.port}"
        self._directory = directory
        self._as_nobody = {"user": "nobody", "cwd": directory, "env": {"PATH": os.defpath}}
        self._running = ExitStack()
        shutil.chown(directory, "nobody")
        command = [initdb, "-D", "data", "-U", "stockade", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(command, check=True, capture_output=True, **self._as_nobody)

    def start(self):
        address = ["-h", "127.0.0.1", "-p", str(self.port)]
        server = [self.programs / "postgres", "-D", "data", *address, "-k", self._directory]
        process = running(server, f"{self._directory}/log", signal.SIGQUIT, **self._as_nobody)
        self._process = self._running.enter_context(process)
        ready = [self.programs / "pg_isready", "-q", *address]
        eventually(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL")

    def stop(self, *, in_order=False):
        """Unless it stops `in_order`, its next start recovers as from a crash."""
        if in_order:
            self._process.send_signal(signal.SIGINT)
            self._process.wait(60 * PATIENCE)
        self._running.close()

    def sql(self, query):
        """The rows that a query finds in the database `postgres`, each as one line."""
        command = [self.programs / "psql", "-XqAt", f"{self.url}/postgres", "-c", query]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()


@contextmanager
def running_postgres():
    """A server of the caller's own, which it may stop."""
    sealed_network.require()
    with tempfile.TemporaryDirectory(prefix="stockade-postgres-") as directory:
        server = PostgresServer(directory)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres_server():
    """`(URL without a database, directory of the programs)`."""
    with running_postgres() as server:
        yield server.url, server.programs


def new_database(postgres_server):
    server, programs = postgres_server
    name = f"test{next(_numbers)}"
    subprocess.run(
        [programs / "psql", "-Xq", f"{server}/postgres", "-c", f"CREATE DATABASE {name}"], check=True
    )
    return f"{server}/{name}"


@pytest.fixture
def postgres_url(postgres_server):
    """A new, empty database."""
    return new_database(postgres_server)


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """A new, empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.db"
    return request.getfixturevalue("postgres_url")
