"""Outside programs that tests start."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

PATIENCE = float(os.environ.get("STOCKADE_PATIENCE", "1"))
"""Multiplies every wait, for a machine that is much slower than usual."""


def program(name, remedy):
    """The path of a program. Without it a test is skipped, except in CI, where it fails."""
    if found := shutil.which(name):
        return found
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    return give_up(f"{name} is not installed: {remedy}")


def eventually(check, what="the condition", seconds=60):
    """Poll until `check` returns something true, and return that."""
    deadline = time.monotonic() + seconds * PATIENCE
    while not (result := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, log, stop_signal=15, **options):
    with open(log, "ab") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.send_signal(stop_signal)
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
