from functools import partial

from stockade_gateway.gateway import Gateway
from stockade_gateway.ingress import routes
from stockade_gateway.ingress.proxy import PortProxy
from stockade_gateway.rpc.ingress import PortServicer
from stockade_protos.gateway.v1.port_pb2_grpc import add_PortServiceServicer_to_server


def install(gateway: Gateway) -> None:
    gateway.add_router(gateway.use(routes.routes))
    gateway.add_middleware(gateway.use(PortProxy).wrap)
    gateway.add_servicer(
        "ports",
        partial(add_PortServiceServicer_to_server, gateway.use(PortServicer, _gateway_url=gateway.url)),
    )
