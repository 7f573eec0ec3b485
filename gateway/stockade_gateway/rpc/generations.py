"""The public GenerationService."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass

from pydantic import Field, ValidationError

from stockade_gateway.core.bodies import Body, invalid
from stockade_gateway.core.principal import Scope
from stockade_gateway.rpc.authentication import Callers
from stockade_gateway.rpc.messages import as_json, chunks, from_view
from stockade_gateway.templates.approvals import Approvals
from stockade_gateway.templates.exposure import Exposure
from stockade_gateway.templates.finding_routes import Acceptance, templates_by_generation
from stockade_gateway.templates.findings import Findings
from stockade_gateway.templates.model import GenerationInfo
from stockade_gateway.templates.registry import Registry, require_control
from stockade_gateway.templates.rollout import Rollout
from stockade_gateway.templates.routes import Rollback
from stockade_gateway.templates.sbom import cyclonedx
from stockade_gateway.templates.scans import Scans
from stockade_gateway.templates.settings import ApprovalPolicy
from stockade_gateway.templates.views import Finding, Generation
from stockade_protos.gateway.v1 import generation_pb2 as pb
from stockade_protos.gateway.v1.generation_pb2_grpc import GenerationServiceServicer
from stockade_services.serving import Context


class _Advisory(Body):
    advisory: str = Field(pattern=r"^[\w.:-]+$", max_length=100)


@dataclass
class GenerationServicer(GenerationServiceServicer):
    _callers: Callers
    _registry: Registry
    _approvals: Approvals
    _rollout: Rollout
    _scans: Scans
    _findings: Findings
    _exposure: Exposure

    async def ListGenerations(
        self, request: pb.ListGenerationsRequest, context: Context
    ) -> pb.ListGenerationsResponse:
        principal = await self._callers.identify(context)
        rows = await self._registry.generations(principal, request.template)
        return pb.ListGenerationsResponse(generations=map(_message, rows))

    async def GetGeneration(
        self, request: pb.GetGenerationRequest, context: Context
    ) -> pb.GetGenerationResponse:
        principal = await self._callers.identify(context)
        return pb.GetGenerationResponse(
            generation=_message(await self._registry.generation(principal, request.id))
        )

    async def RollBackTemplate(
        self, request: pb.RollBackTemplateRequest, context: Context
    ) -> pb.RollBackTemplateResponse:
        principal = await self._callers.identify(context)
        asked = Rollback.parse(generation=request.generation or None, reason=request.reason)
        row = await self._rollout.roll_back(principal, request.template, asked.generation, asked.reason)
        return pb.RollBackTemplateResponse(generation=_message(row))

    async def GetSbom(
        self, request: pb.GetSbomRequest, context: Context
    ) -> AsyncIterator[pb.GetSbomResponse]:
        row = await self._registry.generation(await self._callers.identify(context), request.id)
        document = json.dumps(cyclonedx(row, await self._scans.inventory(row.id)))
        for part in chunks(pb.GetSbomResponse, document.encode()):
            yield part

    async def ScanGeneration(
        self, request: pb.ScanGenerationRequest, context: Context
    ) -> pb.ScanGenerationResponse:
        principal = await self._callers.identify(context)
        row = await self._registry.generation(principal, request.id)
        require_control(principal, row.org_id)
        await self._scans.scan([row], asked_by=principal)
        return pb.ScanGenerationResponse(
            generation=_message(await self._registry.generation(principal, row.id))
        )

    async def ListFindings(
        self, request: pb.ListFindingsRequest, context: Context
    ) -> AsyncIterator[pb.ListFindingsResponse]:
        principal = await self._callers.identify(context)
        names = await templates_by_generation(self._registry, principal, request.template, request.generation)
        for row in sorted(await self._findings.of(names), key=lambda one: (one.due_at, one.id)):
            yield pb.ListFindingsResponse(
                finding=from_view(pb.Finding, Finding.of(row, names[row.generation]))
            )

    async def AcceptFinding(
        self, request: pb.AcceptFindingRequest, context: Context
    ) -> pb.AcceptFindingResponse:
        principal = await self._callers.identify(context)
        asked = Acceptance.parse(reason=request.reason, days=request.days)
        row, generation = await self._findings.accept(principal, request.id, asked.reason, asked.days)
        return pb.AcceptFindingResponse(finding=from_view(pb.Finding, Finding.of(row, generation.template)))

    async def GetExposure(
        self, request: pb.GetExposureRequest, context: Context
    ) -> AsyncIterator[pb.GetExposureResponse]:
        principal = await self._callers.identify(context)
        if not principal.is_operator:
            principal.require(Scope.AUDIT)
        report = await self._exposure.report(principal, _Advisory.parse(advisory=request.advisory).advisory)
        for part in chunks(pb.GetExposureResponse, report.model_dump_json().encode()):
            yield part

    async def GetApprovalPolicy(
        self, request: pb.GetApprovalPolicyRequest, context: Context
    ) -> pb.GetApprovalPolicyResponse:
        policy = await self._approvals.policy((await self._callers.identify(context)).org_id)
        return pb.GetApprovalPolicyResponse(policy=from_view(pb.ApprovalPolicy, policy))

    async def SetApprovalPolicy(
        self, request: pb.SetApprovalPolicyRequest, context: Context
    ) -> pb.SetApprovalPolicyResponse:
        principal = await self._callers.identify(context)
        try:
            wanted = ApprovalPolicy(**as_json(request.policy))
        except ValidationError as error:
            raise invalid(error.errors()) from None
        policy = await self._approvals.set_policy(principal, wanted)
        return pb.SetApprovalPolicyResponse(policy=from_view(pb.ApprovalPolicy, policy))


def _message(row: GenerationInfo) -> pb.Generation:
    return from_view(pb.Generation, Generation.of(row))
