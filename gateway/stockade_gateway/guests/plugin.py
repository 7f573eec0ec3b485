from stockade_gateway.gateway import Gateway
from stockade_gateway.guests import command_routes, console_routes, file_routes


def install(gateway: Gateway) -> None:
    for module in (command_routes, file_routes, console_routes):
        gateway.add_router(module.router)
