from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts import routes


def install(gateway: Gateway) -> None:
    gateway.add_router(routes.router)
