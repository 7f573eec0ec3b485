import subprocess

import pytest

from tests.harness.fleet import running_fleet


@pytest.fixture(scope="package")
def fleet(postgres_server, s3):
    """The fleet that tests share. A test that takes something down brings it back."""
    server, programs = postgres_server
    subprocess.run(
        [programs / "psql", "-Xq", f"{server}/postgres", "-c", "CREATE DATABASE fleet"], check=True
    )
    with running_fleet(f"{server}/fleet", s3) as shared:
        yield shared
