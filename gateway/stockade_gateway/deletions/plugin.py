from stockade_gateway.deletions import routes
from stockade_gateway.deletions.jobs import Deletions, Settings
from stockade_gateway.deletions.servicer import DeletionServicer
from stockade_gateway.deletions.termination import RESOURCES, OrgTermination
from stockade_gateway.deletions.worker import Worker
from stockade_gateway.gateway import Gateway
from stockade_protos.gateway.v1.deletion_pb2_grpc import add_DeletionServiceServicer_to_server

__all__ = ["Settings", "install"]


def install(gateway: Gateway) -> None:
    gateway.add_router(routes.router)
    gateway.add_servicer(
        "stockade.gateway.v1.DeletionService",
        lambda server: add_DeletionServiceServicer_to_server(DeletionServicer(gateway), server),
    )
    gateway.use(Deletions).register(RESOURCES, gateway.use(OrgTermination).remove_resources)
    gateway.add_loop("deletions", 0.02, gateway.use(Worker).step)
