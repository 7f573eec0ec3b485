"""`python -m stockade_snapshotd [--teardown]`"""

import argparse
import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_protos.snapshot.v1.store_pb2_grpc import add_StoreServiceServicer_to_server
from stockade_services.announcement import service_started
from stockade_services.config import ConfigError
from stockade_services.errors import StockadeError
from stockade_services.events import new_event, system_caller
from stockade_services.logs import get_logger
from stockade_services.objects import ObjectStore, open_store
from stockade_services.outbox import Outbox
from stockade_services.serving import Server, run_daemon
from stockade_services.tasks import Tasks
from stockade_snapshotd.bundles import Bundles
from stockade_snapshotd.chunk_cache import ChunkCache
from stockade_snapshotd.pager import Pager
from stockade_snapshotd.plain import PlainBundles
from stockade_snapshotd.secrecy import protect_memory
from stockade_snapshotd.servicer import StoreServicer
from stockade_snapshotd.settings import Settings

log = get_logger()


@asynccontextmanager
async def daemon(settings: Settings) -> AsyncIterator[None]:
    memory_locked = protect_memory()
    try:
        store = open_store(settings.store_location, settings.s3)
    except (StockadeError, OSError) as error:
        raise ConfigError(f"The object store of snapshotd cannot be used. {error}") from None
    cache = ChunkCache(settings.cache_directory, settings.cache_mib << 20)
    pager = Pager(settings)
    bundles = Bundles(
        store, cache, PlainBundles(store, settings.state / "plain"), pager, settings.state / "host-only"
    )
    try:
        await asyncio.to_thread(pager.start)
    except StockadeError as error:
        log.error("only plain bundles can be opened", reason=error.message)
    with ThreadPoolExecutor(64, "bundles") as threads:
        async with Outbox.open(settings) as outbox, Tasks() as tasks:
            tasks.spawn(asyncio.to_thread(cache.recount), name="count the cache")
            tasks.every(300, lambda: asyncio.to_thread(bundles.expire_host_only), name="expire host-only")
            await outbox.post(service_started(settings), _configured(settings, store, memory_locked))
            server = Server()
            add_StoreServiceServicer_to_server(StoreServicer(bundles, threads, settings.state), server.grpc)
            async with server.listen(settings.home.address(settings.service)):
                yield
    await asyncio.to_thread(pager.stop_if_idle)


def _configured(settings: Settings, store: ObjectStore, memory_locked: bool) -> Event:
    details = {
        "store_kind": store.kind,
        "store_location": store.location,
        "region": settings.s3.region if store.kind == "s3" else None,
        "tls": not settings.s3.endpoint.startswith("http:") if store.kind == "s3" else None,
        "cipher": "AES-256-GCM",
        "cache_location": str(settings.cache_directory),
        "cache_budget_bytes": settings.cache_mib << 20,
        "memory_locked": memory_locked,
    }
    return new_event(
        "storage.configured",
        system_caller(settings.service),
        action="storage.configure",
        resource=("storage", settings.home.instance),
        details=details,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m stockade_snapshotd")
    parser.add_argument("--teardown", action="store_true", help="end the page server and remove its mount")
    teardown = parser.parse_args().teardown
    settings = Settings.load()
    if teardown:
        Pager(settings).teardown()
    else:
        run_daemon(settings, daemon)


if __name__ == "__main__":
    main()
