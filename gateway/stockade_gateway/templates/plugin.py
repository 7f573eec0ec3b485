"""Adds the registry to the gateway."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from stockade_gateway.gateway import Gateway
from stockade_gateway.rpc.templates import TemplateServicer
from stockade_gateway.templates import build_routes, finding_routes, routes
from stockade_gateway.templates.approvals import Approvals
from stockade_gateway.templates.builds import Builds
from stockade_gateway.templates.hook import ImageHook
from stockade_gateway.templates.intake import Intake
from stockade_gateway.templates.rebakes import Rebakes
from stockade_gateway.templates.registry import Registry
from stockade_gateway.templates.removal import TemplateRemoval
from stockade_gateway.templates.rollout import Rollout
from stockade_gateway.templates.scans import Scans
from stockade_gateway.templates.settings import Settings
from stockade_gateway.templates.signer import Signer
from stockade_gateway.templates.tables import GenerationRow
from stockade_protos.gateway.v1.template_pb2_grpc import add_TemplateServiceServicer_to_server
from stockade_services.errors import Unavailable

__all__ = ["Settings", "install"]

_PEER_RETRY_SECONDS = 0.2


def install(gateway: Gateway) -> None:
    gateway.use(Signer).publish()
    gateway.add_hook(ImageHook(gateway))
    for module in (build_routes, routes, finding_routes):  # /templates/builds comes before /templates/{name}.
        gateway.add_router(module.router)
    gateway.add_servicer(
        "stockade.gateway.v1.TemplateService",
        lambda server: add_TemplateServiceServicer_to_server(TemplateServicer(gateway), server),
    )
    gateway.termination_steps.append(gateway.use(TemplateRemoval).forget_org)
    seconds = gateway.configured(Settings).upkeep_seconds
    gateway.add_loop("official-templates", seconds, partial(_offer_officials, gateway))
    gateway.add_loop("template-patching", seconds, partial(_keep_patched, gateway), alone=True)
    gateway.add_loop("template-removal", seconds, gateway.use(TemplateRemoval).collect, alone=True)
    gateway.add_loop("abandoned-builds", seconds, gateway.use(Builds).fail_abandoned)


async def _keep_patched(gateway: Gateway) -> None:
    await gateway.use(Scans).scan_due()
    for row in await gateway.use(Registry).find(GenerationRow.awaits_policy.is_(True)):
        await gateway.use(Approvals).apply_policy(row)
    await gateway.use(Rollout).resume()
    await gateway.use(Rebakes).start_due()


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
