from functools import partial

from stockade_gateway.gateway import Gateway
from stockade_gateway.guests import command_routes, console_routes, file_routes
from stockade_gateway.rpc.guests import CommandServicer, FileServicer
from stockade_protos.gateway.v1.guest_pb2_grpc import (
    add_CommandServiceServicer_to_server,
    add_FileServiceServicer_to_server,
)


def install(gateway: Gateway) -> None:
    for module in (command_routes, file_routes, console_routes):
        gateway.add_router(module.router)
    gateway.add_servicer(
        "stockade.gateway.v1.CommandService",
        partial(add_CommandServiceServicer_to_server, CommandServicer(gateway)),
    )
    gateway.add_servicer(
        "stockade.gateway.v1.FileService", partial(add_FileServiceServicer_to_server, FileServicer(gateway))
    )
