"""snapshotd alone, as a real process with its page server."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import grpc
import pytest

from stockade_protos.snapshot.v1 import store_pb2, store_pb2_grpc
from stockade_services.home import Home
from tests.harness import sealed_network
from tests.harness.programs import eventually


def s3_environment(server, bucket, endpoint=None):
    """The variables that put snapshotd's objects in a bucket of a test's S3 server."""
    return {
        "STOCKADE_SNAPSHOTD_OBJECTS": f"s3://{bucket}/objects",
        "STOCKADE_SNAPSHOTD_S3__ENDPOINT": endpoint or server.endpoint,
        "STOCKADE_SNAPSHOTD_S3__ACCESS_KEY_ID": server.access_key,
        "STOCKADE_SNAPSHOTD_S3__SECRET_ACCESS_KEY": server.secret_key,
    }


def store_stub(home):
    options = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 100)]
    return store_pb2_grpc.StoreServiceStub(grpc.insecure_channel(home.address("snapshotd"), options))


class Snapshotd:
    def __init__(self, directory, env):
        self.home = Home(directory)
        self.env = os.environ | {"STOCKADE_HOME": str(directory)} | env
        self.state = self.home.state("snapshotd")
        self.log = directory / "snapshotd.log"
        self.stub = store_stub(self.home)
        self.process = None

    def start(self):
        with self.log.open("ab") as log:
            command = [sys.executable, "-m", "stockade_snapshotd"]
            self.process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)
        eventually(self._answers, "snapshotd")

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.stub.Status(store_pb2.StatusRequest(), timeout=10)
        except grpc.RpcError:
            return None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def teardown(self):
        self.process.terminate()
        self.process.wait(60)
        subprocess.run([sys.executable, "-m", "stockade_snapshotd", "--teardown"], env=self.env, check=True)


@pytest.fixture(scope="session")
def run_snapshotd(tmp_path_factory):
    @contextmanager
    def run(env=None):
        sealed_network.require()
        daemon = Snapshotd(tmp_path_factory.mktemp("snapshotd"), env or {})
        try:
            daemon.start()
            yield daemon
        finally:
            daemon.teardown()
            shutil.rmtree(daemon.home.run, ignore_errors=True)
            shutil.rmtree(daemon.state)

    return run
