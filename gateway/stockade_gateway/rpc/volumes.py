"""The public VolumeService."""

from dataclasses import dataclass

from google.protobuf.json_format import ParseDict

from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.rpc.authentication import Callers
from stockade_gateway.volumes.lifecycle import Volumes
from stockade_gateway.volumes.model import VolumeInfo
from stockade_gateway.volumes.requests import Mount, NewVolume, Volume
from stockade_protos.gateway.v1 import volume_pb2 as pb
from stockade_protos.gateway.v1.volume_pb2_grpc import VolumeServiceServicer
from stockade_services.serving import Context


@dataclass
class VolumeServicer(VolumeServiceServicer):
    _callers: Callers
    _volumes: Volumes

    async def CreateVolume(
        self, request: pb.CreateVolumeRequest, context: Context
    ) -> pb.CreateVolumeResponse:
        user = await self._user(context)
        volume = await self._volumes.create(user, NewVolume.parse(name=request.name, size_mb=request.size_mb))
        return pb.CreateVolumeResponse(volume=_message(volume))

    async def GetVolume(self, request: pb.GetVolumeRequest, context: Context) -> pb.GetVolumeResponse:
        volume = await self._volumes.get(await self._user(context), request.name)
        return pb.GetVolumeResponse(volume=_message(volume))

    async def ListVolumes(self, request: pb.ListVolumesRequest, context: Context) -> pb.ListVolumesResponse:
        return pb.ListVolumesResponse(
            volumes=map(_message, await self._volumes.find(await self._user(context)))
        )

    async def AttachVolume(
        self, request: pb.AttachVolumeRequest, context: Context
    ) -> pb.AttachVolumeResponse:
        user = await self._user(context)
        mount = Mount.parse(
            name=request.name, read_only=request.read_only, mount_path=request.mount_path or None
        )
        return pb.AttachVolumeResponse(
            volume=_message(await self._volumes.attach(user, request.sandbox_id, mount))
        )

    async def DetachVolume(
        self, request: pb.DetachVolumeRequest, context: Context
    ) -> pb.DetachVolumeResponse:
        user = await self._user(context)
        volume = await self._volumes.detach(user, request.sandbox_id, request.name, force=request.force)
        return pb.DetachVolumeResponse(volume=_message(volume))

    async def DeleteVolume(
        self, request: pb.DeleteVolumeRequest, context: Context
    ) -> pb.DeleteVolumeResponse:
        deletion_id = await self._volumes.delete(await self._user(context), request.name)
        return pb.DeleteVolumeResponse(deletion_id=deletion_id)

    async def _user(self, context: Context) -> Principal:
        return await self._callers.require(context, Scope.SANDBOXES)


def _message(volume: VolumeInfo) -> pb.Volume:
    return ParseDict(Volume.model_validate(volume).model_dump(mode="json"), pb.Volume())
