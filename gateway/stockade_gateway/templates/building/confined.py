"""`python confined.py FD COMMAND...`, in a new network namespace: gives COMMAND one way out, an HTTPS proxy.

The proxy's listening socket is made here and sent over FD to the gateway, which serves it from outside.
"""

import fcntl
import os
import socket
import struct
import sys

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


def main() -> None:
    with socket.socket() as listener, socket.socket(fileno=int(sys.argv[1])) as gateway:
        fcntl.ioctl(listener, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        socket.send_fds(gateway, [b"."], [listener.fileno()])
        proxy = f"http://127.0.0.1:{listener.getsockname()[1]}"
    os.execve(sys.argv[2], sys.argv[2:], {**os.environ, "HTTPS_PROXY": proxy})


if __name__ == "__main__":
    main()
