"""Adds apps to the gateway."""

from stockade_gateway.apps import routes
from stockade_gateway.apps.door import AppDoor
from stockade_gateway.apps.removal import AppRemoval
from stockade_gateway.apps.settings import Settings
from stockade_gateway.apps.supervisor import Supervisor
from stockade_gateway.gateway import Gateway
from stockade_gateway.restores.replay import Replay

__all__ = ["Settings", "install"]


def install(gateway: Gateway) -> None:
    gateway.add_router(routes.router)
    gateway.add_middleware(lambda app: AppDoor(app, gateway))
    supervisor = gateway.use(Supervisor)
    gateway.add_loop("app-deploys", 0.1, supervisor.start_jobs)  # It waits for work by itself.
    gateway.add_loop("app-upkeep", gateway.configured(Settings).supervise_seconds, supervisor.tidy)
    gateway.termination_steps.append(gateway.use(AppRemoval).forget_org)
    gateway.use(Replay).on("app.deleted", gateway.use(AppRemoval).replay)
