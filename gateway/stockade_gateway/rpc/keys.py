"""The public EncryptionService."""

from dataclasses import dataclass

from google.protobuf.json_format import ParseDict

from stockade_gateway.core.principal import Scope
from stockade_gateway.keys.rotation import Encryption, KmsKey, Rotation
from stockade_gateway.rpc.authentication import Callers
from stockade_protos.gateway.v1 import encryption_pb2 as pb
from stockade_protos.gateway.v1.encryption_pb2_grpc import EncryptionServiceServicer
from stockade_services.serving import Context


@dataclass
class EncryptionServicer(EncryptionServiceServicer):
    _callers: Callers
    _rotation: Rotation

    async def GetEncryption(
        self, request: pb.GetEncryptionRequest, context: Context
    ) -> pb.GetEncryptionResponse:
        admin = await self._callers.require(context, Scope.ADMIN)
        return pb.GetEncryptionResponse(encryption=_message(await self._rotation.describe(admin.org_id)))

    async def RotateOrgKey(
        self, request: pb.RotateOrgKeyRequest, context: Context
    ) -> pb.RotateOrgKeyResponse:
        admin = await self._callers.require(context, Scope.ADMIN)
        if request.HasField("kms_key_id"):
            key = KmsKey.parse(kms_key_id=request.kms_key_id) if request.kms_key_id else None
            state = await self._rotation.change_root(admin, key)
        else:
            state = await self._rotation.rotate_org_key(admin)
        return pb.RotateOrgKeyResponse(encryption=_message(state))


def _message(state: Encryption) -> pb.Encryption:
    return ParseDict(state.model_dump(mode="json"), pb.Encryption())
