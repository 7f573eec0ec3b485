"""A witness that is not ours: litewitness, from filippo.io/torchwood. `make test-packages` builds it."""

import base64
import hashlib
import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.harness import sealed_network
from tests.harness.programs import eventually, free_port, listening, program, running

DIRECTORY = Path("/var/cache/stockade/test-tools/torchwood-v0.6.1")
NAME = "torchwood.test/w1"


class Litewitness:
    def __init__(self, directory, stack):
        remedy = "install Go, and run `sudo make test-packages`"
        witness, self._control = (program(DIRECTORY / name, remedy) for name in ("litewitness", "witnessctl"))
        self._db, port, private = directory / "witness.db", free_port(), Ed25519PrivateKey.generate()
        socket, log = directory / "agent", directory / "log"
        stack.enter_context(
            running([program("ssh-agent", "install openssh-client"), "-D", "-a", socket], log)
        )
        eventually(socket.exists, "ssh-agent")
        pem = private.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
        )
        env = {"PATH": os.defpath, "SSH_AUTH_SOCK": str(socket)}
        subprocess.run(["ssh-add", "-q", "-"], input=pem, env=env, check=True)
        public = private.public_key().public_bytes_raw()
        options = {"name": NAME, "db": self._db, "ssh-agent": socket, "listen": f"127.0.0.1:{port}"}
        options["key"] = hashlib.sha256(public).hexdigest()
        stack.enter_context(running([witness, *(f"-{name}={value}" for name, value in options.items())], log))
        eventually(lambda: listening(port), "litewitness")
        key_id = hashlib.sha256(f"{NAME}\n\x04".encode() + public).hexdigest()[:8]
        self.key = f"{NAME}+{key_id}+" + base64.b64encode(b"\x04" + public).decode()
        self.url = f"http://127.0.0.1:{port}"

    def control(self, command, **options):
        flags = [f"-{name}={value}" for name, value in {"db": self._db, **options}.items()]
        return subprocess.run([self._control, command, *flags], check=True, capture_output=True, text=True)


@pytest.fixture
def litewitness():
    sealed_network.require()
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:  # A socket's path must be short.
        yield Litewitness(Path(directory), stack)
