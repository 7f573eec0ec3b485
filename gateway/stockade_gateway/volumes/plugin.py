from functools import partial
from typing import Annotated

from pydantic import Field

from stockade_gateway.gateway import Gateway
from stockade_gateway.rpc.volumes import VolumeServicer
from stockade_gateway.volumes import routes
from stockade_gateway.volumes.attachments import Attachments, DetachVolume
from stockade_gateway.volumes.hook import VolumeHook
from stockade_gateway.volumes.host_copies import DiscardFencedCopies, HostCopies
from stockade_gateway.volumes.lifecycle import HOST_COPIES, Volumes
from stockade_gateway.volumes.replay import VolumeReplay
from stockade_gateway.volumes.requests import MAX_PER_SANDBOX, Mount
from stockade_protos.gateway.v1.volume_pb2_grpc import add_VolumeServiceServicer_to_server


def install(gateway: Gateway) -> None:
    copies, servicer = gateway.use(HostCopies), gateway.use(VolumeServicer)
    gateway.add_router(gateway.use(routes.routes))
    gateway.add_servicer("volumes", partial(add_VolumeServiceServicer_to_server, servicer))
    gateway.add_hook(gateway.use(VolumeHook))
    mounts = Annotated[list[Mount], Field(max_length=MAX_PER_SANDBOX)]
    gateway.add_create_option("volumes", mounts, "Volumes to attach at its start.")
    gateway.jobs.work(DetachVolume, gateway.use(Attachments).finish_detach)
    gateway.jobs.work(DiscardFencedCopies, copies.discard_fenced)
    gateway.add_loop("fenced volumes", gateway.settings.reconcile_seconds, copies.check_hosts, alone=True)
    gateway.removers[HOST_COPIES] = copies.remove
    gateway.termination_steps.append(gateway.use(Volumes).delete_of)
    gateway.replayers.append(gateway.use(VolumeReplay))
