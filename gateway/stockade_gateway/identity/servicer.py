"""IdentityService."""

from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.api_keys import ApiKeys
from stockade_gateway.identity.orgs import NewOrg, Orgs
from stockade_gateway.identity.principal import Scope
from stockade_gateway.identity.routes import NewKey
from stockade_gateway.rpc.authentication import authenticate
from stockade_gateway.rpc.messages import given, message_of
from stockade_protos.gateway.v1 import identity_pb2 as pb
from stockade_protos.gateway.v1.identity_pb2_grpc import IdentityServiceServicer
from stockade_services.serving import Context


class IdentityServicer(IdentityServiceServicer):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._orgs = gateway.use(Orgs)
        self._keys = gateway.use(ApiKeys)

    async def CreateOrg(self, request: pb.CreateOrgRequest, context: Context) -> pb.CreateOrgResponse:
        operator = await authenticate(self._gateway, context, None)
        org, key = await self._orgs.create(operator, NewOrg.parse(**given(request)))
        return pb.CreateOrgResponse(org=message_of(pb.Org, org), api_key=key.token)

    async def ListOrgs(self, request: pb.ListOrgsRequest, context: Context) -> pb.ListOrgsResponse:
        await authenticate(self._gateway, context, None)
        return pb.ListOrgsResponse(orgs=[message_of(pb.Org, org) for org in await self._orgs.all()])

    async def CreateKey(self, request: pb.CreateKeyRequest, context: Context) -> pb.CreateKeyResponse:
        admin = await authenticate(self._gateway, context, Scope.ADMIN)
        wanted = NewKey.parse(**given(request) | {"scopes": list(request.scopes) or [Scope.SANDBOXES]})
        key = await self._keys.create(admin, wanted.name, wanted.scopes, wanted.expires_in_days)
        return pb.CreateKeyResponse(key=message_of(pb.Key, key.row), api_key=key.token)

    async def ListKeys(self, request: pb.ListKeysRequest, context: Context) -> pb.ListKeysResponse:
        admin = await authenticate(self._gateway, context, Scope.ADMIN)
        return pb.ListKeysResponse(keys=[message_of(pb.Key, key) for key in await self._keys.find(admin)])

    async def RevokeKey(self, request: pb.RevokeKeyRequest, context: Context) -> pb.RevokeKeyResponse:
        await self._keys.revoke(await authenticate(self._gateway, context, Scope.ADMIN), request.key_id)
        return pb.RevokeKeyResponse()
