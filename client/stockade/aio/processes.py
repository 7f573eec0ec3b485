"""Commands that are still running."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from stockade.aio.transport import AsyncTransport, segment
from stockade.commands import OutputDecoder
from stockade.errors import ConnectionFailed
from stockade.models import Exit, Output, ProcessInfo, Result
from stockade.sse import Frame


class AsyncOutputStream:
    """Iterate it for a command's output. Afterwards `exit` says how the command ended."""

    def __init__(self, frames: AsyncIterator[Frame], *, offset: int = 0, follow: bool = True) -> None:
        self._frames = frames
        self._follow = follow
        self._decoder = OutputDecoder(offset)

    @property
    def exit(self) -> Exit | None:
        return self._decoder.exit

    async def __aiter__(self) -> AsyncIterator[Output]:
        async for frame in self._frames:
            for piece in self._decoder.feed(frame):
                yield piece
        if self._follow and self.exit is None:
            raise _cut_short()

    async def result(self) -> Result:
        """Wait for the end, and collect the output that has not been read."""
        collected = {"stdout": bytearray(), "stderr": bytearray()}
        truncated = False
        async for piece in self:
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


class AsyncProcess:
    """A background command. It outlives this object and this client; `sandbox.process(id)` finds it again."""

    def __init__(self, transport: AsyncTransport, sandbox_path: str, info: ProcessInfo) -> None:
        self.info = info
        self.id = info.id
        self._transport = transport
        self._path = f"{sandbox_path}/processes/{segment(info.id)}"

    def __repr__(self) -> str:
        return f"<Process {self.id}>"

    async def refresh(self) -> ProcessInfo:
        self.info = ProcessInfo.model_validate(await self._transport.json("GET", self._path))
        return self.info

    @asynccontextmanager
    async def output(self, offset: int = 0, *, follow: bool = True) -> AsyncIterator[AsyncOutputStream]:
        """The output from `offset` on: up to the command's end, or without `follow` up to now."""
        params = {"offset": offset, "follow": follow, "encoding": "base64"}
        async with self._transport.events("GET", f"{self._path}/output", params=params) as frames:
            yield AsyncOutputStream(frames, offset=offset, follow=follow)

    async def wait(self) -> Result:
        async with self.output() as stream:
            return await stream.result()

    async def write(self, data: str | bytes, *, close: bool = False) -> None:
        """Send to the command's standard input, or type on its terminal."""
        content = data.encode() if isinstance(data, str) else data
        await self._transport.request("POST", f"{self._path}/stdin", params={"close": close}, content=content)

    async def close_stdin(self) -> None:
        await self.write(b"", close=True)

    async def signal(self, signal: str | int = "SIGTERM") -> None:
        await self._transport.request("POST", f"{self._path}/signal", json={"signal": signal})

    async def resize(self, cols: int, rows: int) -> None:
        await self._transport.request("POST", f"{self._path}/resize", json={"cols": cols, "rows": rows})

    async def kill(self) -> None:
        """End the command and everything that it started."""
        await self._transport.request("DELETE", self._path)
