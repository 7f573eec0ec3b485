"""A real S3 server, MinIO, on loopback."""

import os
import secrets
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from tests.harness import sealed_network
from tests.harness.programs import eventually, free_port, program, running


class S3Server:
    region = "us-east-1"

    def __init__(self, directory):
        self.directory = directory
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.access_key, self.secret_key = "stockade", secrets.token_hex(16)
        self._running = ExitStack()

    def start(self):
        minio = program("minio", "install conda-forge's minio-server, or put MinIO on the PATH")
        env = {
            "PATH": os.defpath,
            "HOME": str(self.directory),
            "MINIO_ROOT_USER": self.access_key,
            "MINIO_ROOT_PASSWORD": self.secret_key,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_CI_CD": "1",
        }
        command = [minio, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", self.directory / "data"]
        self._running.enter_context(running(command, self.directory / "log", 9, env=env))
        eventually(self._ready, "MinIO")

    def _ready(self):
        try:
            return httpx.get(f"{self.endpoint}/minio/health/cluster").is_success
        except httpx.TransportError:
            return False

    def stop(self):
        self._running.close()

    def client(self):
        import boto3

        return boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            region_name=self.region,
        )

    def bucket(self, *, versioned=False, object_lock=False):
        """The name of a new, empty bucket."""
        name, client = f"test-{secrets.token_hex(6)}", self.client()
        client.create_bucket(Bucket=name, ObjectLockEnabledForBucket=object_lock)
        if versioned:
            client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
        return name


@contextmanager
def running_s3(directory):
    """A server of the caller's own, which it may stop."""
    sealed_network.require()
    server = S3Server(directory)
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("s3")) as server:
        yield server
