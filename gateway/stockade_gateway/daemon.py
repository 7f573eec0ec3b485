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
from stockade_gateway.settings import GatewaySettings
from stockade_services import database
from stockade_services.announcement import service_started
from stockade_services.outbox import Outbox
from stockade_services.serving import Server
from stockade_services.tasks import Tasks


@asynccontextmanager
async def daemon(settings: GatewaySettings) -> AsyncIterator[Gateway]:
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(http.bind(settings))
        url = settings.database_url or f"sqlite:///{settings.home.state('gateway') / 'gateway.db'}"
        engine = await stack.enter_async_context(database.open_engine(url))
        await database.migrate(engine, "gateway", features.migration_directories())
        gateway = Gateway(settings, engine, await stack.enter_async_context(Outbox.open(settings)), Tasks())
        stack.push_async_callback(gateway.close)
        stack.push_async_callback(gateway.use(RequestLog).flush)
        await stack.enter_async_context(gateway.tasks)

        bound = f"[{settings.bind}]" if ":" in settings.bind else settings.bind
        reachable = "localhost" if settings.bind in ("0.0.0.0", "::") else bound
        gateway.url = f"{'https' if settings.tls else 'http'}://{reachable}:{listener.getsockname()[1]}"

        await gateway.outbox.post(service_started(settings))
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
