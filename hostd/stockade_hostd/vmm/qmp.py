"""A client of the QEMU Machine Protocol that can pass file descriptors and bounds what it reads."""

import asyncio
import json
import socket
from collections.abc import Callable, Mapping
from typing import Any

from stockade_services.errors import StockadeError

_MAX_MESSAGE_BYTES = 1 << 20
_COMMAND_SECONDS = 60.0


class VmmError(StockadeError):
    default_code = "vmm_failed"


class Qmp:
    """QEMU answers commands in order, so several can be in flight."""

    def __init__(self, connection: socket.socket, on_event: Callable[[str, Any], None]) -> None:
        self._socket = connection
        self._on_event = on_event
        self._loop = asyncio.get_running_loop()
        self._buffer = b""
        self._waiting: dict[int, asyncio.Future[dict[str, Any] | None]] = {}
        self._last_id = 0
        self._closed = False
        self._loop.add_reader(connection.fileno(), self._read)

    async def execute(
        self, command: str, arguments: Mapping[str, object] | None = None, descriptor: int | None = None
    ) -> Any:
        self._last_id = number = self._last_id + 1
        line = json.dumps({"execute": command, "arguments": arguments or {}, "id": number}).encode()
        self._waiting[number] = self._loop.create_future()
        try:
            sent = self._socket.send(line) if descriptor is None else self._send_with(line, descriptor)
            if sent < len(line):
                raise BlockingIOError
            async with asyncio.timeout(_COMMAND_SECONDS):
                reply = await self._waiting[number]
        except OSError:  # TimeoutError is one.
            reply = None
        finally:
            del self._waiting[number]
        if reply is None:
            raise VmmError(f"QEMU did not answer {command}.")
        if "error" in reply:
            raise VmmError(f"QEMU refused {command}: {str(reply['error'])[:300]}")
        return reply.get("return")

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._loop.remove_reader(self._socket.fileno())
            self._socket.close()
            for waiting in self._waiting.values():
                if not waiting.done():
                    waiting.set_result(None)

    def _send_with(self, line: bytes, descriptor: int) -> int:
        return socket.send_fds(self._socket, [line], [descriptor])

    def _read(self) -> None:
        try:
            data = self._socket.recv(1 << 16)
            *lines, self._buffer = (self._buffer + data).split(b"\n")
            for line in lines:
                self._deliver(json.loads(line))
        except BlockingIOError:
            return
        except (OSError, ValueError, TypeError, AttributeError, RecursionError):
            data = b""
        if not data or len(self._buffer) > _MAX_MESSAGE_BYTES:
            self.close()

    def _deliver(self, message: dict[str, Any]) -> None:
        if "event" in message:
            self._on_event(str(message["event"]), message.get("data"))
        elif (waiting := self._waiting.get(message.get("id", 0))) and not waiting.done():
            waiting.set_result(message)
