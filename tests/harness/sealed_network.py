"""Moves the test process, and so all that it starts, into a network with nothing but loopback."""

import ctypes
import fcntl
import os
import socket
import struct

import pytest

CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000
MS_REC, MS_PRIVATE, MS_SHARED = 0x4000, 1 << 18, 1 << 20
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

sealed = False


def enter():
    global sealed
    for name in list(os.environ):
        outside = name.lower().endswith("_proxy") or name.startswith(("AWS_", "E2B_", "PANDASTACK_"))
        if outside or name in ("STOCKADE_URL", "STOCKADE_API_KEY", "STOCKADE_OPERATOR_KEY", "STOCKADE_HOME"):
            del os.environ[name]
    os.environ.pop("STOCKADE_WORKLOAD", None)
    os.environ["STOCKADE_LOGINS"] = "/nonexistent/logins.json"  # Not the sessions of whoever runs the tests.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    libc = ctypes.CDLL(None, use_errno=True)
    # Mounts get a namespace too, so that a test run that is killed leaves none on the machine.
    if libc.unshare(CLONE_NEWNET | CLONE_NEWNS) != 0:
        return
    for propagation in (MS_PRIVATE, MS_SHARED):
        libc.mount(None, b"/", None, MS_REC | propagation, None)
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    sealed = True


def require():
    """For whatever starts a daemon, a server or a guest."""
    if not sealed:
        pytest.fail("This test needs root, to seal its network. Run `sudo make test`.", pytrace=False)
