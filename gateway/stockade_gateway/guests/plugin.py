from functools import partial

from stockade_gateway.gateway import Gateway
from stockade_gateway.guests import command_routes, console_routes, file_routes
from stockade_gateway.rpc.guests import CommandServicer, FileServicer
from stockade_protos.gateway.v1.guest_pb2_grpc import (
    add_CommandServiceServicer_to_server,
    add_FileServiceServicer_to_server,
)


def install(gateway: Gateway) -> None:
    gateway.add_router(gateway.use(command_routes.routes))
    gateway.add_router(gateway.use(file_routes.routes))
    gateway.add_router(gateway.use(console_routes.routes))
    gateway.add_servicer(
        "commands", partial(add_CommandServiceServicer_to_server, gateway.use(CommandServicer))
    )
    gateway.add_servicer("files", partial(add_FileServiceServicer_to_server, gateway.use(FileServicer)))
