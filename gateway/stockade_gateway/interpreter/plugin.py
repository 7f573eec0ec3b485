from functools import partial

from stockade_gateway.gateway import Gateway
from stockade_gateway.interpreter import routes
from stockade_gateway.rpc.interpreter import InterpreterServicer
from stockade_protos.gateway.v1.interpreter_pb2_grpc import add_InterpreterServiceServicer_to_server


def install(gateway: Gateway) -> None:
    gateway.add_router(gateway.use(routes.routes))
    gateway.add_servicer(
        "interpreter", partial(add_InterpreterServiceServicer_to_server, gateway.use(InterpreterServicer))
    )
