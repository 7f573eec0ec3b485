from functools import partial

from stockade_gateway.gateway import Gateway
from stockade_gateway.interpreter import routes
from stockade_gateway.rpc.interpreter import InterpreterServicer
from stockade_protos.gateway.v1.interpreter_pb2_grpc import add_InterpreterServiceServicer_to_server


def install(gateway: Gateway) -> None:
    gateway.add_router(routes.router)
    gateway.add_servicer(
        "stockade.gateway.v1.InterpreterService",
        partial(add_InterpreterServiceServicer_to_server, InterpreterServicer(gateway)),
    )
