"""Starts and stops the gateway."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from stockade_gateway import features
from stockade_gateway.gateway import Gateway
from stockade_gateway.home_files import write_home_file
from stockade_gateway.http import server as http
from stockade_gateway.http.app import build_app
from stockade_gateway.http.requests import FLUSH_SECONDS, RequestLog
from stockade_gateway.identity.first_start import ensure_first_credentials
from stockade_gateway.identity.principal import Principal
from stockade_gateway.settings import GatewaySettings
from stockade_services import database
from stockade_services.announcement import release, service_started
from stockade_services.outbox import Outbox
from stockade_services.serving import Server
from stockade_services.tasks import Tasks


@asynccontextmanager
async def daemon(settings: GatewaySettings) -> AsyncIterator[Gateway]:
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(http.bind(settings))
        local = f"sqlite:///{settings.home.state('gateway') / 'gateway.db'}"
        url = settings.database_url.get_secret_value() if settings.database_url else local
        engine = await stack.enter_async_context(database.open_engine(url))
        await database.migrate(engine, "gateway", features.migration_directories())
        gateway = Gateway(settings, engine, await stack.enter_async_context(Outbox.open(settings)), Tasks())
        stack.push_async_callback(gateway.close)
        stack.push_async_callback(gateway.use(RequestLog).flush)
        await stack.enter_async_context(gateway.tasks)

        bound = f"[{settings.bind}]" if ":" in settings.bind else settings.bind
        reachable = "localhost" if settings.bind in ("0.0.0.0", "::") else bound
        gateway.url = f"{'https' if settings.tls else 'http'}://{reachable}:{listener.getsockname()[1]}"

        await _announce(gateway, listener.getsockname()[1])
        await ensure_first_credentials(gateway)
        for plugin in features.plugins().values():
            plugin.install(gateway)
        for lifespan in gateway.lifespans:
            await stack.enter_async_context(lifespan())
        loops = await stack.enter_async_context(Tasks())
        loops.every(FLUSH_SECONDS, gateway.use(RequestLog).flush, name="request-log")
        for name, seconds, step in gateway.loops:
            loops.every(seconds, step, name=name)

        rpc = Server()
        for add in gateway.servicers.values():
            add(rpc.grpc)
        addresses = (settings.home.address("gateway"), f"{bound}:{settings.grpc_port}")
        await stack.enter_async_context(http.serve(build_app(gateway), listener, settings))
        await stack.enter_async_context(rpc.listen(*addresses, tls=settings.tls))
        write_home_file(
            settings.home.path / "endpoints.json",
            0o644,
            url=gateway.url,
            grpc=f"{reachable}:{rpc.port}",
            pid=os.getpid(),
        )
        yield gateway


async def _announce(gateway: Gateway, port: int) -> None:
    settings, url = gateway.settings, gateway.engine.url
    await gateway.outbox.post(service_started(settings))
    details = {
        "bind": settings.bind,
        "port": port,
        "tls": settings.tls is not None,
        "database": gateway.engine.dialect.name,
        "database_location": f"{url.host}:{url.port or 5432}/{url.database}" if url.host else url.database,
        "version": release(),
    }
    await gateway.post(
        Principal.system(), "gateway.configured", resource=("service", "gateway"), details=details
    )
