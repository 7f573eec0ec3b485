"""Runs the HTTP face on uvicorn, inside the daemon's own event loop."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp

from stockade_gateway.core.settings import GatewaySettings
from stockade_services.config import ConfigError
from stockade_services.serving import STOP_GRACE
from stockade_services.tasks import wait
from stockade_services.tls import require_tls_off_loopback

# Longer than clients keep an idle connection, so that none sends a request on one that is closing.
IDLE_CONNECTION_SECONDS = 620


def bind(settings: GatewaySettings) -> socket.socket:
    require_tls_off_loopback(settings.bind, settings.tls)
    family = socket.AF_INET6 if ":" in settings.bind else socket.AF_INET
    try:
        return socket.create_server((settings.bind, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {settings.bind}:{settings.port}: {error.strerror}. Choose another with --port."
        ) from None


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stop = asyncio.Event()

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second. The Date header needs one."""
        while not self.stop.is_set():
            await self.on_tick(0)
            await wait(self.stop, 1)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The daemon handles SIGTERM itself."""
        yield


@asynccontextmanager
async def serve(app: ASGIApp, listener: socket.socket, settings: GatewaySettings) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=bool(settings.trusted_proxies),
        forwarded_allow_ips=settings.trusted_proxies,
        timeout_keep_alive=IDLE_CONNECTION_SECONDS,
        timeout_graceful_shutdown=int(STOP_GRACE),
        ssl_certfile=settings.tls.cert if settings.tls else None,
        ssl_keyfile=settings.tls.key if settings.tls else None,
    )
    try:
        config.load()
    except OSError as error:
        raise ConfigError(f"tls.cert and tls.key are not a PEM certificate and its key: {error}") from None
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.stop.set()
        await serving
