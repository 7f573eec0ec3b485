from stockade_gateway.evidence import routes
from stockade_gateway.gateway import Gateway


def install(gateway: Gateway) -> None:
    gateway.add_router(gateway.use(routes.routes))
