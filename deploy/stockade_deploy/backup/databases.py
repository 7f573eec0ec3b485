"""Copying a whole database with its own engine's tools: SQLite's backup API, or pg_dump and pg_restore."""

import os
import secrets
import shutil
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL, make_url

from stockade_deploy.errors import DeployError
from stockade_services.files import sync


@dataclass(frozen=True)
class Sqlite:
    path: Path
    suffix = ".sqlite"

    @property
    def url(self) -> str:
        return f"sqlite:///{self.path}"

    def is_empty(self) -> bool:
        return not self.path.exists() or not self.path.stat().st_size

    def dump(self, target: Path) -> None:
        if self.is_empty():
            raise DeployError(f"There is no database at {self.path}. Has `stockade up` run in this home?")
        try:
            with (
                closing(sqlite3.connect(self.path, timeout=30)) as live,
                closing(sqlite3.connect(target)) as copy,
            ):
                live.backup(copy)
        except sqlite3.Error as error:
            raise DeployError(f"{self.path} cannot be copied: {error}.") from None

    def load(self, source: Path) -> None:
        draft = self.path.with_name(self.path.name + ".restoring")
        shutil.copy(source, draft)
        sync(draft)
        for leftover in self.files()[1:]:
            leftover.unlink(missing_ok=True)
        draft.replace(self.path)
        sync(self.path.parent)

    def files(self) -> list[Path]:
        return [self.path.with_name(self.path.name + end) for end in ("", "-wal", "-shm")]

    @contextmanager
    def scratch(self, directory: Path) -> Iterator["Database"]:
        yield Sqlite(directory / f"scratch-{secrets.token_hex(4)}.db")


@dataclass(frozen=True)
class Postgres:
    address: URL
    suffix = ".pgdump"

    @property
    def url(self) -> str:
        return self.address.render_as_string(hide_password=False)

    def is_empty(self) -> bool:
        return self._sql("SELECT count(*) FROM pg_tables WHERE schemaname = current_schema()") == "0"

    def dump(self, target: Path) -> None:
        self._run("pg_dump", "--format=custom", "--compress=0", f"--file={target}")

    def load(self, source: Path) -> None:
        self._run("pg_restore", "--single-transaction", "--no-owner", "--no-privileges", str(source))

    @contextmanager
    def scratch(self, directory: Path) -> Iterator["Database"]:
        """A new database on the same server, which needs the right CREATEDB."""
        name = f"stockade_restore_test_{secrets.token_hex(6)}"
        self._sql(f"CREATE DATABASE {name} TEMPLATE template0")
        try:
            yield Postgres(self.address.set(database=name))
        finally:
            self._sql(f"DROP DATABASE {name} WITH (FORCE)")

    def _sql(self, statement: str) -> str:
        return self._run("psql", "-XAtq", "--command", statement).strip()

    def _run(self, program: str, *arguments: str) -> str:
        if not shutil.which(program):
            raise DeployError(f"{program} is not installed. Install postgresql-client, as new as the server.")
        # The password stays off the command line.
        address = self.address._replace(drivername="postgresql", password=None)
        password = {"PGPASSWORD": self.address.password} if self.address.password else {}
        done = subprocess.run(
            [
                program,
                "--no-password",
                f"--dbname={address.render_as_string(hide_password=False)}",
                *arguments,
            ],
            env={"PGCONNECT_TIMEOUT": "15", **os.environ, **password},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise DeployError(
                f"{program} failed on the database {address.database}: {done.stderr.strip()[:500]}"
            )
        return done.stdout


Database = Sqlite | Postgres


def database_at(url: str) -> Database:
    address = make_url(url)
    return Sqlite(Path(address.database or "")) if url.startswith("sqlite") else Postgres(address)
