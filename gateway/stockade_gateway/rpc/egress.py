"""The public EgressService. Its messages have the fields of the HTTP face's, under the same names."""

from typing import Any, TypeVar

from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message
from pydantic import BaseModel

from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.egress.advice import Advice, CheckRequest
from stockade_gateway.egress.models import PolicyRequest
from stockade_gateway.egress.policies import Policies
from stockade_gateway.egress.sandboxes import SandboxEgress
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.rpc.authentication import authenticate, identify
from stockade_gateway.secrets.vault import NewSecret, Vault
from stockade_protos.gateway.v1 import egress_pb2 as pb
from stockade_protos.gateway.v1.egress_pb2_grpc import EgressServiceServicer
from stockade_services.serving import Context

M = TypeVar("M", bound=Message)


class EgressServicer(EgressServiceServicer):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def SaveEgressPolicy(
        self, request: pb.SaveEgressPolicyRequest, context: Context
    ) -> pb.SaveEgressPolicyResponse:
        principal = await authenticate(self._gateway, context, Scope.ADMIN)
        saved = await self._gateway.use(Policies).save(principal, request.name, _draft(request.draft))
        return pb.SaveEgressPolicyResponse(policy=_message(saved, pb.NamedPolicy()))

    async def ListEgressPolicies(
        self, request: pb.ListEgressPoliciesRequest, context: Context
    ) -> pb.ListEgressPoliciesResponse:
        policies = await self._gateway.use(Policies).latest(await self._member(context))
        return pb.ListEgressPoliciesResponse(
            policies=[_message(policy, pb.NamedPolicy()) for policy in policies]
        )

    async def DeleteEgressPolicy(
        self, request: pb.DeleteEgressPolicyRequest, context: Context
    ) -> pb.DeleteEgressPolicyResponse:
        await self._gateway.use(Policies).delete(
            await authenticate(self._gateway, context, Scope.ADMIN), request.name
        )
        return pb.DeleteEgressPolicyResponse()

    async def ChangeSandboxEgress(
        self, request: pb.ChangeSandboxEgressRequest, context: Context
    ) -> pb.ChangeSandboxEgressResponse:
        principal = await authenticate(self._gateway, context, Scope.SANDBOXES)
        choice = _draft(request.draft) if request.HasField("draft") else request.policy
        change = await self._gateway.use(SandboxEgress).change(principal, request.sandbox_id, choice)
        return _message(change, pb.ChangeSandboxEgressResponse())

    async def CheckEgress(self, request: pb.CheckEgressRequest, context: Context) -> pb.CheckEgressResponse:
        principal = await self._member(context)
        asked = CheckRequest.parse(**_fields(request))
        return _message(await self._gateway.use(Advice).check(principal, asked), pb.CheckEgressResponse())

    async def SetSecret(self, request: pb.SetSecretRequest, context: Context) -> pb.SetSecretResponse:
        principal, fields = await authenticate(self._gateway, context, Scope.ADMIN), _fields(request)
        name = fields.pop("name", "")
        return _message(
            await self._gateway.use(Vault).save(principal, name, NewSecret.parse(**fields)),
            pb.SetSecretResponse(),
        )

    async def DeleteSecret(
        self, request: pb.DeleteSecretRequest, context: Context
    ) -> pb.DeleteSecretResponse:
        principal = await authenticate(self._gateway, context, Scope.ADMIN)
        return pb.DeleteSecretResponse(
            deletion_id=await self._gateway.use(Vault).delete(principal, request.name)
        )

    async def _member(self, context: Context) -> Principal:
        principal = await identify(self._gateway, context)
        return await self._gateway.use(Authenticator).authorize(
            principal, min(principal.scopes, default=Scope.SANDBOXES)
        )


def _fields(message: Message) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True)


def _draft(message: pb.PolicyDraft) -> PolicyRequest:
    return PolicyRequest.parse(**_fields(message))


def _message(model: BaseModel, empty: M) -> M:
    return ParseDict(model.model_dump(mode="json", exclude_none=True), empty, ignore_unknown_fields=True)
