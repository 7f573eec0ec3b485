from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.sandboxes import draining, routes, snapshot_routes, sweeper
from stockade_gateway.sandboxes.reconciler import Reconciler
from stockade_gateway.sandboxes.reports import Reports
from stockade_gateway.sandboxes.servicer import SandboxServicer
from stockade_protos.gateway.v1.sandbox_pb2_grpc import add_SandboxServiceServicer_to_server


def install(gateway: Gateway) -> None:
    @asynccontextmanager
    async def start() -> AsyncIterator[None]:
        gateway.add_router(routes.create_router(gateway))
        await gateway.use(Hosts).follow(gateway.use(Reports).take)
        yield

    settings = gateway.settings
    gateway.add_router(routes.router)
    gateway.add_router(snapshot_routes.router)
    gateway.add_lifespan(start)
    gateway.add_loop("reconcile", settings.reconcile_seconds, gateway.use(Reconciler).run, alone=True)
    gateway.add_loop("expire", settings.sweep_seconds, partial(sweeper.expire, gateway), alone=True)
    gateway.add_loop("settle", settings.sweep_seconds, partial(sweeper.settle, gateway), alone=True)
    gateway.add_loop("drain", settings.sweep_seconds, partial(draining.drain, gateway), alone=True)
    gateway.add_servicer(
        "stockade.gateway.v1.SandboxService",
        partial(add_SandboxServiceServicer_to_server, SandboxServicer(gateway)),
    )
