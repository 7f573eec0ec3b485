from stockade_gateway.gateway import Gateway
from stockade_gateway.ingress import routes
from stockade_gateway.ingress.doors import Doors
from stockade_gateway.ingress.ports import Settings
from stockade_gateway.rpc.ingress import PortServicer
from stockade_protos.gateway.v1.port_pb2_grpc import add_PortServiceServicer_to_server

__all__ = ["Settings", "install"]


def install(gateway: Gateway) -> None:
    gateway.add_router(routes.router)
    gateway.add_middleware(lambda app: Doors(app, gateway))
    gateway.add_servicer(
        "stockade.gateway.v1.PortService",
        lambda server: add_PortServiceServicer_to_server(PortServicer(gateway), server),
    )
