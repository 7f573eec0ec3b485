"""The public EgressService. Its messages have the fields of the HTTP face's, under the same names."""

from dataclasses import dataclass

from stockade_gateway.audit.routes import Id, Time
from stockade_gateway.core.bodies import Body
from stockade_gateway.core.principal import Scope
from stockade_gateway.egress.advice import CheckRequest, EgressAdvice
from stockade_gateway.egress.model import OrgEgress, PolicyRequest
from stockade_gateway.egress.outcomes import Outcomes
from stockade_gateway.egress.policies import Policies
from stockade_gateway.egress.routes import DefaultChange
from stockade_gateway.egress.sandboxes import SandboxEgress, view_of
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.rpc.authentication import Callers
from stockade_gateway.rpc.messages import as_json, from_view
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.secrets.vault import NewSecret, Vault
from stockade_protos.gateway.v1 import egress_pb2 as pb
from stockade_protos.gateway.v1.egress_pb2_grpc import EgressServiceServicer
from stockade_services.serving import Context


class _Observed(Body):
    sandbox_id: Id | None = None
    policy: Id | None = None
    since: Time | None = None
    denied: bool = False


@dataclass
class EgressServicer(EgressServiceServicer):
    _callers: Callers
    _authenticator: Authenticator
    _policies: Policies
    _egress: SandboxEgress
    _advice: EgressAdvice
    _outcomes: Outcomes
    _vault: Vault
    _sandboxes: Catalog

    async def SaveEgressPolicy(
        self, request: pb.SaveEgressPolicyRequest, context: Context
    ) -> pb.SaveEgressPolicyResponse:
        principal = await self._callers.require(context, Scope.ADMIN)
        saved = await self._policies.save(principal, request.name, _draft(request.draft))
        return pb.SaveEgressPolicyResponse(policy=from_view(pb.NamedPolicy, saved))

    async def ListEgressPolicies(
        self, request: pb.ListEgressPoliciesRequest, context: Context
    ) -> pb.ListEgressPoliciesResponse:
        policies = await self._policies.latest(await self._callers.member(context))
        return pb.ListEgressPoliciesResponse(
            policies=[from_view(pb.NamedPolicy, policy) for policy in policies]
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
        return from_view(pb.ChangeSandboxEgressResponse, change)

    async def CheckEgress(self, request: pb.CheckEgressRequest, context: Context) -> pb.CheckEgressResponse:
        principal = await self._callers.member(context)
        asked = CheckRequest.parse(**as_json(request))
        return from_view(pb.CheckEgressResponse, await self._advice.check(principal, asked))

    async def SetSecret(self, request: pb.SetSecretRequest, context: Context) -> pb.SetSecretResponse:
        principal, fields = await self._callers.require(context, Scope.ADMIN), as_json(request)
        name = fields.pop("name", "")
        return from_view(
            pb.SetSecretResponse, await self._vault.save(principal, name, NewSecret.parse(**fields))
        )

    async def DeleteSecret(
        self, request: pb.DeleteSecretRequest, context: Context
    ) -> pb.DeleteSecretResponse:
        principal = await self._callers.require(context, Scope.ADMIN)
        return pb.DeleteSecretResponse(deletion_id=await self._vault.delete(principal, request.name))

    async def GetEgressSettings(
        self, request: pb.GetEgressSettingsRequest, context: Context
    ) -> pb.GetEgressSettingsResponse:
        return pb.GetEgressSettingsResponse(
            settings=_settings(await self._policies.settings(await self._callers.member(context)))
        )

    async def SetDefaultEgress(
        self, request: pb.SetDefaultEgressRequest, context: Context
    ) -> pb.SetDefaultEgressResponse:
        admin = await self._callers.require(context, Scope.ADMIN)
        name = DefaultChange.parse(policy=request.policy).policy
        return pb.SetDefaultEgressResponse(settings=_settings(await self._policies.set_default(admin, name)))

    async def GetEgressPolicy(
        self, request: pb.GetEgressPolicyRequest, context: Context
    ) -> pb.GetEgressPolicyResponse:
        policy = await self._policies.get(await self._callers.member(context), request.name)
        return pb.GetEgressPolicyResponse(policy=from_view(pb.NamedPolicy, policy))

    async def ListEgressPolicyVersions(
        self, request: pb.ListEgressPolicyVersionsRequest, context: Context
    ) -> pb.ListEgressPolicyVersionsResponse:
        found = await self._policies.versions(await self._callers.member(context), request.name)
        return pb.ListEgressPolicyVersionsResponse(policies=[from_view(pb.NamedPolicy, one) for one in found])

    async def GetSandboxEgress(
        self, request: pb.GetSandboxEgressRequest, context: Context
    ) -> pb.GetSandboxEgressResponse:
        principal = await self._callers.require(context, Scope.SANDBOXES)
        row = await self._sandboxes.get(principal, request.sandbox_id)
        return from_view(pb.GetSandboxEgressResponse, view_of(row.settings))

    async def GetSandboxOutcome(
        self, request: pb.GetSandboxOutcomeRequest, context: Context
    ) -> pb.GetSandboxOutcomeResponse:
        principal = await self._callers.require(context, Scope.SANDBOXES)
        return from_view(pb.GetSandboxOutcomeResponse, await self._outcomes.of(principal, request.sandbox_id))

    async def SuggestEgressPolicy(
        self, request: pb.SuggestEgressPolicyRequest, context: Context
    ) -> pb.SuggestEgressPolicyResponse:
        principal, asked = await self._callers.member(context), _Observed.parse(**as_json(request))
        if not asked.sandbox_id and Scope.ADMIN not in principal.scopes:
            await self._authenticator.authorize(principal, Scope.AUDIT)
        found = await self._advice.suggest(
            principal, asked.sandbox_id, asked.policy, asked.since, asked.denied
        )
        return from_view(pb.SuggestEgressPolicyResponse, found)

    async def ListSecrets(self, request: pb.ListSecretsRequest, context: Context) -> pb.ListSecretsResponse:
        found = await self._vault.all(await self._callers.member(context))
        return pb.ListSecretsResponse(secrets=[from_view(pb.Secret, one) for one in found])


def _draft(message: pb.PolicyDraft) -> PolicyRequest:
    return PolicyRequest.parse(**as_json(message))


def _settings(settings: OrgEgress) -> pb.EgressSettings:
    message = from_view(pb.EgressSettings, settings)
    message.ceiling.any_destination = settings.ceiling.allow is None
    return message
