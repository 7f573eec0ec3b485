from stockade_gateway.console import audit_pages, resource_pages, routes
from stockade_gateway.console.replay import ConsoleReplay
from stockade_gateway.gateway import Gateway


def install(gateway: Gateway) -> None:
    gateway.add_router(gateway.use(routes.routes))
    gateway.add_router(gateway.use(resource_pages.routes))
    gateway.add_router(gateway.use(audit_pages.routes))
    gateway.replayers.append(gateway.use(ConsoleReplay))
