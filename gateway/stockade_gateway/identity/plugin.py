from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from stockade_gateway.gateway import Gateway
from stockade_gateway.identity import routes
from stockade_gateway.identity.authentication import SUMMARY_SECONDS, Authenticator
from stockade_gateway.identity.servicer import IdentityServicer
from stockade_protos.gateway.v1.identity_pb2_grpc import add_IdentityServiceServicer_to_server


def install(gateway: Gateway) -> None:
    summarize = gateway.use(Authenticator).summarize_refusals

    @asynccontextmanager
    async def summarize_at_exit() -> AsyncIterator[None]:
        yield
        await summarize()

    gateway.add_router(routes.router)
    gateway.add_loop("refusals", SUMMARY_SECONDS, summarize)
    gateway.add_lifespan(summarize_at_exit)
    gateway.add_servicer(
        "stockade.gateway.v1.IdentityService",
        partial(add_IdentityServiceServicer_to_server, IdentityServicer(gateway)),
    )
