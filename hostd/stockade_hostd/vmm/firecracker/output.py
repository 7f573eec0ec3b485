"""Keeps the end of what a VMM writes to a pipe. The guest decides how much that is."""

import asyncio
import contextlib
import os
from pathlib import Path

_READ_BYTES = 64 << 10
# At most one read in this time, so that a flood costs hostd next to nothing. The VMM drops what does not fit.
_REST_SECONDS = 0.05


class Tail:
    """The kept bytes are in a file on tmpfs beside the pipe, where the next hostd finds them."""

    def __init__(self, pipe: Path, limit: int) -> None:
        self._file = pipe.with_suffix(".tail")
        self._limit = limit
        self._loop = asyncio.get_running_loop()
        self._pipe: int | None = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        self._final = b""
        self._listen()

    def read(self) -> bytes:
        if self._pipe is None:
            return self._final
        self._drain(self._pipe)
        try:
            return self._file.read_bytes()[-self._limit :]
        except FileNotFoundError:
            return b""

    def close(self) -> None:
        if self._pipe is not None:
            self._final = self.read()
            self._loop.remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = None

    def _listen(self) -> None:
        if self._pipe is not None:
            self._loop.add_reader(self._pipe, self._on_data, self._pipe)

    def _on_data(self, pipe: int) -> None:
        self._loop.remove_reader(pipe)
        self._loop.call_later(_REST_SECONDS, self._listen)
        self._drain(pipe)

    def _drain(self, pipe: int) -> None:
        # The pipe may be empty and the tmpfs full. Losing console text is better than failing the machine.
        with contextlib.suppress(OSError):
            news = os.read(pipe, _READ_BYTES)
            with self._file.open("ab") as file:
                file.write(news)
                size = file.tell()
            if size > 2 * self._limit:
                self._file.write_bytes(self._file.read_bytes()[-self._limit :])
