"""Carries local TCP connections to a sandbox's port, each over a WebSocket of its own."""

import json
import logging
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from stockade.connection import Connection

if TYPE_CHECKING:
    from websockets.exceptions import InvalidStatus
    from websockets.sync.client import ClientConnection

CHUNK_BYTES = 256 << 10
_OPEN_SECONDS = 120


def open_socket(connection: Connection, path: str) -> "ClientConnection":
    from websockets.sync.client import connect

    url = "ws" + connection.url.removeprefix("http") + path
    return connect(
        url,
        ssl=connection.tls() if url.startswith("wss:") else None,
        additional_headers={"Authorization": f"Bearer {connection.current_key()}"},
        proxy=None if connection.is_local else True,
        compression=None,
        open_timeout=_OPEN_SECONDS,
        ping_timeout=None,  # A pong waits behind data that a slow reader has yet to take.
        max_size=None,
    )


class Forward:
    """Listens from the moment that it is made. `port` is the local one."""

    def __init__(self, connection: Connection, path: str, address: tuple[str, int]) -> None:
        self.on_error: Callable[[str], None] = logging.getLogger("stockade").warning
        """Is told why a connection could not be carried."""
        self._connection = connection
        self._path = path
        self._listener = socket.create_server(
            address, family=socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        )
        self.port: int = self._listener.getsockname()[1]
        self._open = {self._listener}
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        for each in list(self._open):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                local = self._listener.accept()[0]
                self._open.add(local)
                threading.Thread(target=self._carry, args=(local,), daemon=True).start()

    def _carry(self, local: socket.socket) -> None:
        from websockets.exceptions import InvalidStatus, WebSocketException

        connection, whole = self._connection, False
        local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with open_socket(connection, self._path) as remote:
                threading.Thread(target=_send_all, args=(local, remote), daemon=True).start()
                with suppress(BrokenPipeError, ConnectionResetError):  # The local program has gone.
                    for data in remote:
                        local.sendall(data if isinstance(data, bytes) else b"")
            whole = True
        except InvalidStatus as refusal:
            self.on_error(explain(refusal))
        except (OSError, WebSocketException) as error:
            self.on_error(f"The connection through {connection.url} broke off ({error}).")
        finally:
            self._open.discard(local)
            with suppress(OSError), local:
                if not whole:  # A reset, so that the program cannot take this for the stream's end.
                    local.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                local.shutdown(socket.SHUT_RDWR if whole else socket.SHUT_RD)


def _send_all(local: socket.socket, remote: "ClientConnection") -> None:
    from websockets.exceptions import ConnectionClosed

    try:
        while data := local.recv(CHUNK_BYTES):
            remote.send(data)
        remote.send(b"")
    except (OSError, ConnectionClosed):
        remote.close()


def explain(refusal: "InvalidStatus") -> str:
    try:
        return str(json.loads(refusal.response.body)["error"])
    except (ValueError, KeyError, TypeError):
        return str(refusal)
