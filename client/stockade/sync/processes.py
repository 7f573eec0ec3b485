# Generated from ../aio/processes.py by `make generate`. Do not edit.
"""Commands that are still running."""

from collections.abc import Iterator
from contextlib import contextmanager

from stockade.commands import OutputDecoder
from stockade.errors import ConnectionFailed
from stockade.models import Exit, Output, ProcessInfo, Result
from stockade.sse import Frame
from stockade.sync.transport import Transport, segment


class OutputStream:
    """Iterate it for a command's output. Afterwards `exit` says how the command ended."""

    def __init__(self, frames: Iterator[Frame], *, offset: int = 0, follow: bool = True) -> None:
        self._frames = frames
        self._follow = follow
        self._decoder = OutputDecoder(offset)

    @property
    def exit(self) -> Exit | None:
        return self._decoder.exit

    def __iter__(self) -> Iterator[Output]:
        for frame in self._frames:
            yield from self._decoder.feed(frame)
        if self._follow and self.exit is None:
            raise _cut_short()

    def result(self) -> Result:
        """Wait for the end, and collect the output that has not been read."""
        collected = {"stdout": bytearray(), "stderr": bytearray()}
        truncated = False
        for piece in self:
            collected[piece.stream] += piece.data
            truncated |= piece.skipped > 0
        if self.exit is None:
            raise _cut_short()
        return Result(
            **self.exit.model_dump(include=set(Exit.model_fields)),
            stdout_bytes=bytes(collected["stdout"]),
            stderr_bytes=bytes(collected["stderr"]),
            truncated=truncated,
        )


def _cut_short() -> ConnectionFailed:
    return ConnectionFailed("The output ended before the command did.", code="connection_lost")


class Process:
    """A background command. It outlives this object and this client; `sandbox.process(id)` finds it again."""

    def __init__(self, transport: Transport, sandbox_path: str, info: ProcessInfo) -> None:
        self.info = info
        self.id = info.id
        self._transport = transport
        self._path = f"{sandbox_path}/processes/{segment(info.id)}"

    def __repr__(self) -> str:
        return f"<Process {self.id}>"

    def refresh(self) -> ProcessInfo:
        self.info = ProcessInfo.model_validate(self._transport.json("GET", self._path))
        return self.info

    @contextmanager
    def output(self, offset: int = 0, *, follow: bool = True) -> Iterator[OutputStream]:
        """The output from `offset` on: up to the command's end, or without `follow` up to now."""
        params = {"offset": offset, "follow": follow, "encoding": "base64"}
        with self._transport.events("GET", f"{self._path}/output", params=params) as frames:
            yield OutputStream(frames, offset=offset, follow=follow)

    def wait(self) -> Result:
        with self.output() as stream:
            return stream.result()

    def write(self, data: str | bytes, *, close: bool = False) -> None:
        """Send to the command's standard input, or type on its terminal."""
        content = data.encode() if isinstance(data, str) else data
        self._transport.request("POST", f"{self._path}/stdin", params={"close": close}, content=content)

    def close_stdin(self) -> None:
        self.write(b"", close=True)

    def signal(self, signal: str | int = "SIGTERM") -> None:
        self._transport.request("POST", f"{self._path}/signal", json={"signal": signal})

    def resize(self, cols: int, rows: int) -> None:
        self._transport.request("POST", f"{self._path}/resize", json={"cols": cols, "rows": rows})

    def kill(self) -> None:
        """End the command and everything that it started."""
        self._transport.request("DELETE", self._path)
