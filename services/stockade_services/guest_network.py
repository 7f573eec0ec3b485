"""The network that every guest is baked with, and how a VMM reaches it.

Each guest has a namespace of its own, so all of them have the same addresses, and a restored guest
needs no change. Changing a value here invalidates every bake.
"""

import ctypes
import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

GUEST_ADDRESS = "198.19.255.2"
GATEWAY_ADDRESS = "198.19.255.1"
PREFIX_LENGTH = 30
RESOLVER_ADDRESS = "198.19.255.53"
GUEST_MAC = "06:00:c6:13:ff:02"
GATEWAY_MAC = "06:00:c6:13:ff:01"
TAP_NAME = "tap0"
NETWORK_KIND = "dedicated-netns"
"""What records give as `isolation.network`."""

CLONE_NEWNET = 0x40000000
_TUNSETIFF, _TUNSETPERSIST, _TUNSETOWNER = 0x400454CA, 0x400454CB, 0x400454CC
_IFF_TAP, _IFF_NO_PI, _IFF_VNET_HDR = 0x0002, 0x1000, 0x4000
_libc = ctypes.CDLL(None, use_errno=True)


@contextmanager
def entered(namespace: str | Path) -> Iterator[None]:
    """Puts the calling thread in a network namespace. Sockets and children made meanwhile stay in it.

    Never await inside the block: every other task of the event loop would run in the namespace too.
    """
    with open("/proc/thread-self/ns/net", "rb", 0) as origin, open(namespace, "rb", 0) as target:
        _join(target.fileno())
        try:
            yield
        finally:
            _join(origin.fileno())


def create_tap() -> None:
    """Makes the tap in the calling thread's namespace."""
    descriptor = _attach_tap()
    try:
        fcntl.ioctl(descriptor, _TUNSETPERSIST, 1)
    finally:
        os.close(descriptor)


def open_tap(namespace: str | Path) -> int:
    """Attaches to a slot's tap, for a VMM that may not open /dev/net/tun. The caller closes the result."""
    with entered(namespace):
        return _attach_tap()


def give_tap(namespace: str | Path, uid: int) -> None:
    """Lets a VMM that runs as `uid` attach to the tap itself. Some kernels refuse it a tap with no owner."""
    descriptor = open_tap(namespace)
    try:
        fcntl.ioctl(descriptor, _TUNSETOWNER, uid)
    finally:
        os.close(descriptor)


def _attach_tap() -> int:
    descriptor = os.open("/dev/net/tun", os.O_RDWR | os.O_CLOEXEC)
    try:
        request = struct.pack("16sH22x", TAP_NAME.encode(), _IFF_TAP | _IFF_NO_PI | _IFF_VNET_HDR)
        fcntl.ioctl(descriptor, _TUNSETIFF, request)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _join(descriptor: int) -> None:
    if _libc.setns(descriptor, CLONE_NEWNET) != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"cannot join the network namespace: {os.strerror(code)}")
