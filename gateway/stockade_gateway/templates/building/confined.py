"""`python confined.py HOW FD COMMAND...`: gives COMMAND one way out, an HTTPS proxy.

HOW is `landlock`, to allow TCP to the proxy's port alone, or `namespace`, if this runs in a new network
namespace. The proxy's listening socket is made here and sent over FD to the gateway, which serves it.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _FIRST_VERSION_WITH_TCP = 1, 4
_RULE_NET_PORT, _CONNECT_TCP = 2, 2
_PRCTL, _SET_NO_NEW_PRIVS = 157, 38
_libc = ctypes.CDLL(None, use_errno=True)


def has_landlock() -> bool:
    """Whether Landlock can limit TCP here. It needs Linux 6.7, and no privilege."""
    try:
        return _call(_CREATE_RULESET, 0, 0, _ASK_VERSION) >= _FIRST_VERSION_WITH_TCP
    except OSError:
        return False


def _connect_only_to(port: int) -> None:
    handled = struct.pack("QQ", 0, _CONNECT_TCP)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    _call(_ADD_RULE, ruleset, _RULE_NET_PORT, struct.pack("QQ", _CONNECT_TCP, port), 0)
    _call(_PRCTL, _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call(_RESTRICT_SELF, ruleset, 0)


def _call(*arguments: int | bytes) -> int:
    result = _libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)


def main() -> None:
    how, descriptor, *command = sys.argv[1:]
    with socket.socket() as listener, socket.socket(fileno=int(descriptor)) as gateway:
        if how == "namespace":
            fcntl.ioctl(listener, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        socket.send_fds(gateway, [b"."], [listener.fileno()])
        port = listener.getsockname()[1]
    if how != "namespace":
        _connect_only_to(port)
    # Landlock allows that port at any address, so plain HTTP must go to the proxy too, which refuses it.
    proxies = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), f"http://127.0.0.1:{port}")
    os.execve(command[0], command, {**os.environ, **proxies})


if __name__ == "__main__":
    main()
