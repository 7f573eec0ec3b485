from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts import routes
from stockade_gateway.hosts.registry import REFRESH_SECONDS, Hosts


def install(gateway: Gateway) -> None:
    gateway.add_router(routes.router)
    gateway.add_loop("hosts", REFRESH_SECONDS, gateway.use(Hosts).share)
