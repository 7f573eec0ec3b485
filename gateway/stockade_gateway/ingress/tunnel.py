"""A TCP connection to a port on a guest's loopback."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import grpc.aio

from stockade_gateway.hosts.registry import Host
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1.guest_pb2 import TunnelHeader, TunnelRequest

_CHUNK_BYTES = 256 << 10


class Tunnel:
    """One task may read while another writes."""

    def __init__(self, call: Any) -> None:
        self._call = call

    @classmethod
    @asynccontextmanager
    async def open(
        cls, host: Host, caller: Caller, sandbox_id: str, port: int, *, passive: bool = False
    ) -> AsyncIterator["Tunnel"]:
        """A `passive` one neither resumes the sandbox nor keeps it from being idle."""
        header = TunnelHeader(caller=caller, sandbox_id=sandbox_id, port=port, passive=passive)
        call = host.guest.Tunnel()
        try:
            await call.write(TunnelRequest(header=header))
            await call.read()
            yield cls(call)
        finally:
            call.cancel()

    async def read(self) -> bytes:
        """Empty once the guest has closed."""
        while (reply := await self._call.read()) is not grpc.aio.EOF:
            if reply.data:
                return bytes(reply.data)
        return b""

    async def write(self, data: bytes) -> None:
        """What is written after the guest has closed is dropped; `read` reports the close."""
        for start in range(0, len(data), _CHUNK_BYTES):
            try:
                await self._call.write(TunnelRequest(data=data[start : start + _CHUNK_BYTES]))
            except asyncio.InvalidStateError:
                return

    async def end(self) -> None:
        await self._call.done_writing()


async def until_first_ends(*work: Coroutine[Any, Any, None]) -> None:
    """For the two directions of one exchange. Raises what the first to end raised."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
