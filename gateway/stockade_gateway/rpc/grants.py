"""The public GrantService."""

from dataclasses import dataclass

from stockade_gateway.core.principal import Scope
from stockade_gateway.grants.administration import AccessGrants, GrantFilter, NewAccessGrant
from stockade_gateway.rpc.authentication import Callers
from stockade_gateway.rpc.messages import from_view, given
from stockade_protos.gateway.v1 import grant_pb2 as pb
from stockade_protos.gateway.v1.grant_pb2_grpc import GrantServiceServicer
from stockade_services.serving import Context


@dataclass
class GrantServicer(GrantServiceServicer):
    _callers: Callers
    _grants: AccessGrants

    async def ListGrants(self, request: pb.ListGrantsRequest, context: Context) -> pb.ListGrantsResponse:
        principal = await self._callers.member(context)
        found = await self._grants.find(principal, GrantFilter.parse(**given(request)))
        return pb.ListGrantsResponse(grants=[from_view(pb.AccessGrant, one) for one in found])

    async def AddGrant(self, request: pb.AddGrantRequest, context: Context) -> pb.AddGrantResponse:
        admin = await self._callers.require(context, Scope.ADMIN)
        added = await self._grants.add(admin, NewAccessGrant.parse(**given(request)))
        return pb.AddGrantResponse(grant=from_view(pb.AccessGrant, added))

    async def RemoveGrant(self, request: pb.RemoveGrantRequest, context: Context) -> pb.RemoveGrantResponse:
        await self._grants.remove(await self._callers.require(context, Scope.ADMIN), request.id)
        return pb.RemoveGrantResponse()
