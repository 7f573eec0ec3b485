import os
import shutil
import ssl
import subprocess

import pytest
from sqlalchemy import text

from stockade_services.config import ConfigError
from stockade_services.database import open_engine
from tests.harness.programs import eventually, program


def _self_signed(directory, name):
    openssl = program("openssl", "apt-get install openssl")
    cert, key = f"{directory}/{name}.crt", f"{directory}/{name}.key"
    subject = ["-subj", "/CN=database", "-addext", "subjectAltName=IP:127.0.0.1"]
    making = [openssl, "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    subprocess.run([*making, *subject, "-out", cert, "-keyout", key], check=True, capture_output=True)
    shutil.chown(key, "nobody")
    os.chmod(key, 0o600)
    return cert


@pytest.fixture
def certificate(postgres_server):
    """Turns TLS on in the running server, for one test."""
    server, programs = postgres_server

    def sql(*queries):
        command = [programs / "psql", "-XqAt", f"{server}/postgres", *(f"--command={one}" for one in queries)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    cert = _self_signed(sql("SHOW data_directory"), "server")
    sql("ALTER SYSTEM SET ssl = on", "SELECT pg_reload_conf()")
    eventually(lambda: sql("SHOW ssl") == "on", "TLS")
    yield cert
    sql("ALTER SYSTEM RESET ssl", "SELECT pg_reload_conf()")


async def _is_encrypted(url):
    async with open_engine(url) as engine, engine.connect() as connection:
        return await connection.scalar(text("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"))


async def test_postgresql_is_reached_over_tls_and_only_with_the_right_certificate(
    postgres_url, certificate, tmp_path
):
    assert await _is_encrypted(f"{postgres_url}?sslmode=verify-full&sslrootcert={certificate}")
    assert not await _is_encrypted(f"{postgres_url}?sslmode=disable")
    with pytest.raises(ssl.SSLCertVerificationError):
        await _is_encrypted(
            f"{postgres_url}?sslmode=verify-full&sslrootcert={_self_signed(tmp_path, 'other')}"
        )


async def test_a_database_elsewhere_needs_its_protection_stated():
    with pytest.raises(ConfigError, match="sslmode=verify-full"):
        async with open_engine("postgresql://stockade@database.invalid/stockade"):
            pass
