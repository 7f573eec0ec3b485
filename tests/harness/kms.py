"""moto's server on loopback, standing in for KMS."""

import logging

import pytest

from stockade_services.aws import AwsAccess, aws_client
from tests.harness import sealed_network
from tests.harness.programs import free_port


class Kms:
    def __init__(self, port):
        self.access = AwsAccess(
            endpoint=f"http://127.0.0.1:{port}", access_key_id="test", secret_access_key="test"
        )
        self.client = aws_client("kms", self.access)

    def new_key(self):
        return self.client.create_key()["KeyMetadata"]["Arn"]


@pytest.fixture(scope="session")
def kms():
    from moto.server import ThreadedMotoServer

    sealed_network.require()
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    yield Kms(port)
    server.stop()
