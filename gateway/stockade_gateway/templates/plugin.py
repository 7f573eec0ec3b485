"""Adds the registry to the gateway."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from stockade_gateway.gateway import Gateway
from stockade_gateway.templates import routes
from stockade_gateway.templates.hook import ImageHook
from stockade_gateway.templates.intake import Intake
from stockade_gateway.templates.rollout import Rollout
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.signer import Signer
from stockade_services.errors import Unavailable

__all__ = ["Settings", "install"]

_PEER_RETRY_SECONDS = 0.2


def install(gateway: Gateway) -> None:
    gateway.use(Signer).publish()
    gateway.add_hook(ImageHook(gateway))
    gateway.add_router(routes.router)
    seconds = gateway.configured(Settings).upkeep_seconds
    gateway.add_loop("official-templates", seconds, partial(_offer_officials, gateway))


async def _offer_officials(gateway: Gateway) -> None:
    await _eagerly(gateway.use(Intake).register_cached_officials)
    await gateway.use(Rollout).resume()
    await _eagerly(gateway.use(Rollout).keep_warm)


async def _eagerly(step: Callable[[], Awaitable[None]]) -> None:
    """`stockade up` waits for these steps, while the peers that they need are still starting."""
    for _ in range(25):
        try:
            return await step()
        except Unavailable:
            await asyncio.sleep(_PEER_RETRY_SECONDS)
    return await step()
