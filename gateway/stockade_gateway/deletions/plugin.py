from stockade_gateway.deletions import routes
from stockade_gateway.deletions.jobs import Settings
from stockade_gateway.deletions.worker import Worker
from stockade_gateway.gateway import Gateway

__all__ = ["Settings", "install"]


def install(gateway: Gateway) -> None:
    gateway.add_router(routes.router)
    gateway.add_loop("deletions", 0.02, gateway.use(Worker).step)
