"""Serves GuestService. Each call checks ownership first, through `use`."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import suppress

from stockade_hostd.guest import replies
from stockade_hostd.guest.access import Use
from stockade_hostd.guest.code_calls import CodeCalls
from stockade_hostd.guest.file_calls import FileCalls
from stockade_hostd.guest.process_calls import ProcessCalls
from stockade_hostd.guest.stream import Stream
from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_protos.host.v1.guest_pb2_grpc import GuestServiceServicer
from stockade_services import errors
from stockade_services.serving import Context


class GuestServicer(ProcessCalls, FileCalls, CodeCalls, GuestServiceServicer):
    def __init__(self, use: Use) -> None:
        self._use = use

    async def ListPorts(self, request: pb.ListPortsRequest, context: Context) -> pb.ListPortsResponse:
        async with self._use(request.caller, request.sandbox_id) as access:
            return replies.build(pb.ListPortsResponse, await access.guest.channel.call("ports", {}))

    async def Tunnel(
        self, request_iterator: AsyncIterator[pb.TunnelRequest], context: Context
    ) -> AsyncIterator[pb.TunnelResponse]:
        parts = aiter(request_iterator)
        first = await anext(parts, None)
        if first is None or not first.HasField("header"):
            raise errors.InvalidArgument("A tunnel starts with its header.")
        header = first.header
        async with self._use(header.caller, header.sandbox_id, passive=header.passive) as access:
            if not 1 <= header.port <= 65535:
                raise errors.InvalidArgument("A port is from 1 to 65535.")
            with await access.guest.channel.open("tunnel", {"port": header.port}) as stream:
                await stream.message()
                yield pb.TunnelResponse()
                inbound = asyncio.create_task(_carry_in(parts, stream))
                try:
                    while (data := await stream.data(None)) is not None:
                        yield pb.TunnelResponse(data=data)
                finally:
                    inbound.cancel()

    async def GetUsage(self, request: pb.GetUsageRequest, context: Context) -> pb.GetUsageResponse:
        async with self._use(request.caller, request.sandbox_id) as access:
            usage = replies.build(pb.GetUsageResponse, await access.guest.channel.call("usage", {}))
        usage.cpu_used_percent = (
            0 if math.isnan(usage.cpu_used_percent) else min(max(usage.cpu_used_percent, 0), 100)
        )
        return usage


async def _carry_in(parts: AsyncIterator[pb.TunnelRequest], stream: Stream) -> None:
    with suppress(errors.StockadeError):  # The other direction reports it.
        async for part in parts:
            await stream.send(part.data, None)
        stream.end()
