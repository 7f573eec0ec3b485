"""Starts and stops the gateway."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

from stockade_gateway.core.events import Event
from stockade_gateway.core.home_files import write_home_file
from stockade_gateway.core.old_outbox import import_outbox
from stockade_gateway.core.peers import Peers
from stockade_gateway.core.store import Store
from stockade_gateway.http import server as http
from stockade_gateway.identity.first_start import ensure_first_credentials
from stockade_gateway.migrations import migrate
from stockade_gateway.wiring import background, processes
from stockade_gateway.wiring.faces import app_of, server_of
from stockade_gateway.wiring.graph import Gateway
from stockade_gateway.wiring.settings import Settings
from stockade_services import database
from stockade_services.announcement import release, service_started
from stockade_services.tasks import Tasks


class GatewayConfigured(Event, name="gateway.configured", action="gateway.configure", about="service"):
    bind: str
    port: int
    tls: bool
    database: str
    database_location: str | None
    version: str


@asynccontextmanager
async def daemon(settings: Settings) -> AsyncIterator[None]:
    with http.bind(settings) as listener:
        port = listener.getsockname()[1]
        bound = f"[{settings.bind}]" if ":" in settings.bind else settings.bind
        reachable = "localhost" if settings.bind in ("0.0.0.0", "::") else bound
        url = f"{'https' if settings.tls else 'http'}://{reachable}:{port}"
        async with running(settings, Peers(settings), port) as gateway:
            rpc = server_of(gateway, url)
            addresses = (settings.home.address("gateway"), f"{bound}:{settings.grpc_port}")
            async with (
                http.serve(app_of(gateway), listener, settings),
                rpc.listen(*addresses, tls=settings.tls),
                Tasks() as others,
            ):
                processes.start_others(settings, listener, others)
                endpoints = settings.home.path / "endpoints.json"
                write_home_file(endpoints, 0o644, url=url, grpc=f"{reachable}:{rpc.port}", pid=os.getpid())
                yield


@asynccontextmanager
async def other_process(settings: Settings) -> AsyncIterator[None]:
    with processes.inherited_listener() as listener:
        async with opened(settings, Peers(settings)) as gateway, Tasks() as tasks:
            gateway.database_listener.learn_address()
            await gateway.hosts.follow(gateway.host_reports.follow)
            background.start(gateway, tasks)
            async with http.serve(app_of(gateway), listener, settings):
                yield


@asynccontextmanager
async def opened(settings: Settings, peers: Peers) -> AsyncIterator[Gateway]:
    """Ready for changes, whose events are relayed. It follows no host and runs no job."""
    async with AsyncExitStack() as stack:
        engine = await stack.enter_async_context(database.open_engine(settings.database))
        await migrate(engine)
        store = stack.enter_context(closing(Store(engine)))
        await import_outbox(store, settings.home)
        gateway = Gateway(settings, store, peers)
        stack.push_async_callback(peers.close)
        stack.push_async_callback(gateway.advisory_locks.close)
        (await stack.enter_async_context(Tasks())).keep(gateway.relay.run, name="relay")
        stack.push_async_callback(_last_events, gateway)
        await stack.enter_async_context(gateway.tasks)
        yield gateway


@asynccontextmanager
async def running(settings: Settings, peers: Peers, port: int) -> AsyncIterator[Gateway]:
    """All of the gateway but its listeners."""
    async with opened(settings, peers) as gateway:
        # Before hosts are followed, whose machines would be judged by the stale rows.
        await gateway.replay.run_if_restored()
        await _announce(gateway.store, settings, port)
        await ensure_first_credentials(gateway.store, gateway.orgs, settings)
        await gateway.rotation.announce()
        await gateway.providers.adopt_settings()
        await gateway.hosts.follow(gateway.host_reports.follow)
        async with gateway.database_listener.listening(), Tasks() as tasks:
            background.start(gateway, tasks)
            yield gateway


async def _announce(store: Store, settings: Settings, port: int) -> None:
    url = store.engine.url
    configured = GatewayConfigured(
        "gateway",
        bind=settings.bind,
        port=port,
        tls=settings.tls is not None,
        database=store.engine.dialect.name,
        database_location=f"{url.host}:{url.port or 5432}/{url.database}" if url.host else url.database,
        version=release(),
    )
    async with store.change() as change:
        change.events.append(service_started(settings))
        change.record(configured)


async def _last_events(gateway: Gateway) -> None:
    """What has been committed is safe. This only spares it a wait for the next start."""
    with suppress(Exception):
        async with asyncio.timeout(2):
            await gateway.authenticator.summarize_refusals()
            await gateway.request_log.summarize()
            await gateway.relay.flush()
