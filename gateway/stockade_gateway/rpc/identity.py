"""IdentityService."""

from dataclasses import dataclass

from stockade_gateway.core.principal import Scope
from stockade_gateway.identity.api_keys import ApiKeys
from stockade_gateway.identity.orgs import NewOrg, OrgLimits, Orgs
from stockade_gateway.identity.routes import Claim, NewKey
from stockade_gateway.identity.usage import Usage
from stockade_gateway.rpc.authentication import Callers
from stockade_gateway.rpc.messages import as_json, given, message_of
from stockade_protos.gateway.v1 import identity_pb2 as pb
from stockade_protos.gateway.v1.identity_pb2_grpc import IdentityServiceServicer
from stockade_services.serving import Context


@dataclass
class IdentityServicer(IdentityServiceServicer):
    _callers: Callers
    _orgs: Orgs
    _keys: ApiKeys
    _usage: Usage

    async def CreateOrg(self, request: pb.CreateOrgRequest, context: Context) -> pb.CreateOrgResponse:
        operator = await self._callers.require(context, None)
        org, key = await self._orgs.create(operator, NewOrg.parse(**given(request)))
        return pb.CreateOrgResponse(org=message_of(pb.Org, org), api_key=key.token)

    async def ListOrgs(self, request: pb.ListOrgsRequest, context: Context) -> pb.ListOrgsResponse:
        await self._callers.require(context, None)
        return pb.ListOrgsResponse(orgs=[message_of(pb.Org, org) for org in await self._orgs.all()])

    async def CreateKey(self, request: pb.CreateKeyRequest, context: Context) -> pb.CreateKeyResponse:
        admin = await self._callers.require(context, Scope.ADMIN)
        wanted = NewKey.parse(**given(request) | {"scopes": list(request.scopes) or [Scope.SANDBOXES]})
        key = await self._keys.create(admin, wanted.name, wanted.scopes, wanted.expires_in_days)
        return pb.CreateKeyResponse(key=message_of(pb.Key, key.row), api_key=key.token)

    async def ClaimKey(self, request: pb.ClaimKeyRequest, context: Context) -> pb.ClaimKeyResponse:
        admin = await self._callers.require(context, Scope.ADMIN)
        key = await self._keys.claim(admin, Claim.parse(**given(request)).name)
        return pb.ClaimKeyResponse(key=message_of(pb.Key, key.row), api_key=key.token)

    async def ListKeys(self, request: pb.ListKeysRequest, context: Context) -> pb.ListKeysResponse:
        admin = await self._callers.require(context, Scope.ADMIN)
        return pb.ListKeysResponse(keys=[message_of(pb.Key, key) for key in await self._keys.find(admin)])

    async def RevokeKey(self, request: pb.RevokeKeyRequest, context: Context) -> pb.RevokeKeyResponse:
        await self._keys.revoke(await self._callers.require(context, Scope.ADMIN), request.key_id)
        return pb.RevokeKeyResponse()

    async def GetCaller(self, request: pb.GetCallerRequest, context: Context) -> pb.GetCallerResponse:
        who = await self._callers.identify(context)
        return pb.GetCallerResponse(
            type=who.actor_type,
            id=who.actor_id,
            name=who.subject,
            scopes=sorted(who.scopes),
            org_id=who.org_id,
            org_slug=who.org_slug,
        )

    async def GetOrg(self, request: pb.GetOrgRequest, context: Context) -> pb.GetOrgResponse:
        await self._callers.require(context, None)
        return pb.GetOrgResponse(org=message_of(pb.Org, await self._orgs.get(request.org)))

    async def ChangeOrg(self, request: pb.ChangeOrgRequest, context: Context) -> pb.ChangeOrgResponse:
        operator = await self._callers.require(context, None)
        org = await self._orgs.change(operator, request.org, OrgLimits.parse(**as_json(request.limits)))
        return pb.ChangeOrgResponse(org=message_of(pb.Org, org))

    async def GetUsage(self, request: pb.GetUsageRequest, context: Context) -> pb.GetUsageResponse:
        return pb.GetUsageResponse(usage=await self._uses((await self._callers.member(context)).org_id))

    async def GetOrgUsage(self, request: pb.GetOrgUsageRequest, context: Context) -> pb.GetOrgUsageResponse:
        await self._callers.require(context, None)
        return pb.GetOrgUsageResponse(usage=await self._uses((await self._orgs.get(request.org)).id))

    async def _uses(self, org_id: str) -> dict[str, pb.Use]:
        return {str(name): message_of(pb.Use, use) for name, use in (await self._usage.of(org_id)).items()}
