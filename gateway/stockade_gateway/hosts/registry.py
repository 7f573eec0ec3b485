"""The hosts, what they last said, and which of them takes a new machine."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from stockade_gateway.gateway import Gateway
from stockade_gateway.settings import HostAddresses
from stockade_protos.host.v1 import host_pb2
from stockade_protos.host.v1.guest_pb2_grpc import GuestServiceStub
from stockade_protos.host.v1.host_pb2_grpc import HostServiceStub
from stockade_services.errors import StockadeError, Unavailable
from stockade_services.logs import get_logger

PATIENCE_SECONDS = 3.0
"""How long a request waits for a host that may only be restarting."""
RETRY_SECONDS = 0.2
log = get_logger()

Listener = Callable[["Host", Sequence[host_pb2.Sandbox]], Awaitable[object]]


class Host:
    def __init__(self, gateway: Gateway, addresses: HostAddresses) -> None:
        self.address = addresses.hostd
        self.hostd = gateway.channel("hostd", addresses.hostd)
        self.snapshotd = gateway.channel("snapshotd", addresses.snapshotd)
        self.machines = HostServiceStub(self.hostd)
        self.guest = GuestServiceStub(self.hostd)
        self.info = host_pb2.Host()
        self.connected = False
        self.heard_at = time.monotonic()

    @property
    def id(self) -> str:
        """Empty until the host has first answered."""
        return self.info.id


class Hosts:
    def __init__(self, gateway: Gateway) -> None:
        settings = gateway.settings
        local = HostAddresses(hostd=settings.peer("hostd"), snapshotd=settings.peer("snapshotd"))
        self._hosts = [Host(gateway, addresses) for addresses in settings.hosts or [local]]
        self._silence = settings.lost_after_seconds
        self._started_at = time.monotonic()
        self._news = asyncio.Condition()

    def all(self) -> list[Host]:
        """Every configured host, whether or not it answers."""
        return list(self._hosts)

    def get(self, host_id: str | None) -> Host:
        for host in self._hosts:
            if host_id and host.id == host_id:
                return host
        raise Unavailable(
            f"The host {host_id} cannot be reached. Try again shortly, or see `stockade status`.",
            code="hostd_unavailable",
            retry_after=1,
        )

    async def wait_for(self, host_id: str | None) -> Host:
        """As `get`, but allows a gateway that has just started the time to meet its hosts."""
        await self._until(lambda: any(host.id == host_id for host in self._hosts))
        return self.get(host_id)

    def is_silent(self, host_id: str) -> bool:
        heard_at = next((host.heard_at for host in self._hosts if host.id == host_id), self._started_at)
        return time.monotonic() - heard_at > self._silence

    async def any(self, compatibility: str = "") -> Host:
        """The host with the most room, among those that can restore a snapshot of that `compatibility`."""
        await self._until(lambda: any(host.connected for host in self._hosts))
        connected = [host for host in self._hosts if host.connected]
        if not connected:
            raise Unavailable(
                "No host can be reached. Try again shortly; `stockade status` shows whether hostd runs.",
                code="hostd_unavailable",
                retry_after=1,
            )
        # With no match, a host still gets the call: it can say exactly what does not fit.
        able = [host for host in connected if host.info.compatibility == compatibility] or connected
        return max(able, key=lambda host: host.info.memory_mib - host.info.memory_committed_mib)

    async def watch(self, host: Host, listener: Listener) -> None:
        """Follow a host for good, and hand on what it says about its sandboxes."""
        while True:
            try:
                await self._follow(host, listener)
            except (StockadeError, TimeoutError):
                if host.connected:
                    log.warning("a host has stopped answering", host=host.id)
            except Exception:
                log.exception("a host's report could not be applied", host=host.id)
            host.connected = False
            await asyncio.sleep(RETRY_SECONDS)

    async def _follow(self, host: Host, listener: Listener) -> None:
        async with asyncio.timeout(self._silence) as silence:
            async for message in host.machines.Watch(host_pb2.WatchRequest()):
                silence.reschedule(None)
                first = message.HasField("inventory")
                host.info = message.inventory.host if first else message.host
                host.heard_at = time.monotonic()
                await listener(host, message.inventory.sandboxes if first else message.changed)
                host.connected = True
                async with self._news:
                    self._news.notify_all()
                silence.reschedule(asyncio.get_running_loop().time() + self._silence)

    async def _until(self, condition: Callable[[], bool]) -> None:
        if not condition():
            with suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE_SECONDS), self._news:
                    await self._news.wait_for(condition)
