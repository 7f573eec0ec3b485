"""Channels to the other services."""

from collections.abc import Callable
from dataclasses import dataclass, field

import grpc.aio

from stockade_gateway.core.settings import GatewaySettings
from stockade_services import rpc


@dataclass
class Peers:
    _settings: GatewaySettings
    connect: Callable[[str, str], grpc.aio.Channel] = rpc.connect
    """Opens a channel that the caller closes."""
    _channels: dict[str, grpc.aio.Channel] = field(default_factory=dict)

    def channel(self, service: str, address: str = "") -> grpc.aio.Channel:
        address = address or self._settings.peer(service)
        if address not in self._channels:
            self._channels[address] = self.connect(address, service)
        return self._channels[address]

    async def close(self) -> None:
        for channel in self._channels.values():
            await channel.close()
