"""The public EgressService. Its messages have the fields of the HTTP face's, under the same names."""

from dataclasses import dataclass
from typing import Any, TypeVar

from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message
from pydantic import BaseModel

from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.egress.advice import CheckRequest, EgressAdvice
from stockade_gateway.egress.model import PolicyRequest
from stockade_gateway.egress.policies import Policies
from stockade_gateway.egress.sandboxes import SandboxEgress
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.rpc.authentication import Callers
from stockade_gateway.secrets.vault import NewSecret, Vault
from stockade_protos.gateway.v1 import egress_pb2 as pb
from stockade_protos.gateway.v1.egress_pb2_grpc import EgressServiceServicer
from stockade_services.serving import Context

M = TypeVar("M", bound=Message)


@dataclass
class EgressServicer(EgressServiceServicer):
    _callers: Callers
    _authenticator: Authenticator
    _policies: Policies
    _egress: SandboxEgress
    _advice: EgressAdvice
    _vault: Vault

    async def SaveEgressPolicy(
        self, request: pb.SaveEgressPolicyRequest, context: Context
    ) -> pb.SaveEgressPolicyResponse:
        principal = await self._callers.require(context, Scope.ADMIN)
        saved = await self._policies.save(principal, request.name, _draft(request.draft))
        return pb.SaveEgressPolicyResponse(policy=_message(saved, pb.NamedPolicy()))

    async def ListEgressPolicies(
        self, request: pb.ListEgressPoliciesRequest, context: Context
    ) -> pb.ListEgressPoliciesResponse:
        policies = await self._policies.latest(await self._member(context))
        return pb.ListEgressPoliciesResponse(
            policies=[_message(policy, pb.NamedPolicy()) for policy in policies]
        )

    async def DeleteEgressPolicy(
        self, request: pb.DeleteEgressPolicyRequest, context: Context
    ) -> pb.DeleteEgressPolicyResponse:
        await self._policies.delete(await self._callers.require(context, Scope.ADMIN), request.name)
        return pb.DeleteEgressPolicyResponse()

    async def ChangeSandboxEgress(
        self, request: pb.ChangeSandboxEgressRequest, context: Context
    ) -> pb.ChangeSandboxEgressResponse:
        principal = await self._callers.require(context, Scope.SANDBOXES)
        choice = _draft(request.draft) if request.HasField("draft") else request.policy
        change = await self._egress.change(principal, request.sandbox_id, choice)
        return _message(change, pb.ChangeSandboxEgressResponse())

    async def CheckEgress(self, request: pb.CheckEgressRequest, context: Context) -> pb.CheckEgressResponse:
        principal = await self._member(context)
        asked = CheckRequest.parse(**_fields(request))
        return _message(await self._advice.check(principal, asked), pb.CheckEgressResponse())

    async def SetSecret(self, request: pb.SetSecretRequest, context: Context) -> pb.SetSecretResponse:
        principal, fields = await self._callers.require(context, Scope.ADMIN), _fields(request)
        name = fields.pop("name", "")
        return _message(
            await self._vault.save(principal, name, NewSecret.parse(**fields)),
            pb.SetSecretResponse(),
        )

    async def DeleteSecret(
        self, request: pb.DeleteSecretRequest, context: Context
    ) -> pb.DeleteSecretResponse:
        principal = await self._callers.require(context, Scope.ADMIN)
        return pb.DeleteSecretResponse(deletion_id=await self._vault.delete(principal, request.name))

    async def _member(self, context: Context) -> Principal:
        principal = await self._callers.identify(context)
        return await self._authenticator.authorize(principal, min(principal.scopes, default=Scope.SANDBOXES))


def _fields(message: Message) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True)


def _draft(message: pb.PolicyDraft) -> PolicyRequest:
    return PolicyRequest.parse(**_fields(message))


def _message(model: BaseModel, empty: M) -> M:
    return ParseDict(model.model_dump(mode="json", exclude_none=True), empty, ignore_unknown_fields=True)
