from typing import Annotated

from pydantic import Field

from stockade_gateway.gateway import Gateway
from stockade_gateway.rpc.volumes import VolumeServicer
from stockade_gateway.volumes import routes
from stockade_gateway.volumes.hook import VolumeHook
from stockade_gateway.volumes.lifecycle import HOST_COPIES, Volumes
from stockade_gateway.volumes.requests import MAX_PER_SANDBOX, Mount, Settings
from stockade_gateway.volumes.sweeper import Sweeper
from stockade_protos.gateway.v1.volume_pb2_grpc import add_VolumeServiceServicer_to_server

__all__ = ["Settings", "install"]


def install(gateway: Gateway) -> None:
    sweeper = gateway.use(Sweeper)
    gateway.add_router(routes.router)
    gateway.add_servicer(
        "stockade.gateway.v1.VolumeService",
        lambda server: add_VolumeServiceServicer_to_server(VolumeServicer(gateway), server),
    )
    gateway.add_hook(VolumeHook(gateway))
    gateway.add_create_option(
        "volumes",
        Annotated[list[Mount], Field(max_length=MAX_PER_SANDBOX)],
        "Volumes to attach at its start.",
    )
    gateway.add_loop("unfinished detaches", gateway.settings.sweep_seconds, sweeper.finish_detaches)
    gateway.add_loop("fenced volumes", gateway.settings.reconcile_seconds, sweeper.discard_fenced_copies)
    gateway.removers[HOST_COPIES] = sweeper.remove_host_copies
    gateway.termination_steps.append(gateway.use(Volumes).delete_of)
