"""The public EvidenceService."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from pydantic import Field

from stockade_gateway.core.bodies import Body
from stockade_gateway.evidence.reports import EvidenceReports
from stockade_gateway.evidence.routes import NewPack
from stockade_gateway.rpc.authentication import Callers
from stockade_gateway.rpc.messages import as_json, chunks
from stockade_protos.gateway.v1 import evidence_pb2 as pb
from stockade_protos.gateway.v1.evidence_pb2_grpc import EvidenceServiceServicer
from stockade_services.serving import Context


class _Filed(Body):
    month: str = Field(pattern=r"^[0-9]{4}-[0-9]{2}$")


@dataclass
class EvidenceServicer(EvidenceServiceServicer):
    _callers: Callers
    _reports: EvidenceReports

    async def AssessControls(
        self, request: pb.AssessControlsRequest, context: Context
    ) -> AsyncIterator[pb.AssessControlsResponse]:
        principal = await self._callers.identify(context)
        asked = NewPack.parse(**as_json(request, start="from", end="to"))
        document = await self._reports.assessment(principal, asked.start, asked.end)
        for part in chunks(pb.AssessControlsResponse, document):
            yield part

    async def MakeEvidencePack(
        self, request: pb.MakeEvidencePackRequest, context: Context
    ) -> AsyncIterator[pb.MakeEvidencePackResponse]:
        principal = await self._callers.identify(context)
        asked = NewPack.parse(**as_json(request, start="from", end="to"))
        archive = await self._reports.pack(principal, asked.start, asked.end, asked.sample_size, asked.seed)
        for part in chunks(pb.MakeEvidencePackResponse, archive):
            yield part

    async def ListFiledPacks(
        self, request: pb.ListFiledPacksRequest, context: Context
    ) -> pb.ListFiledPacksResponse:
        return pb.ListFiledPacksResponse(
            packs=await self._reports.filed(await self._callers.identify(context))
        )

    async def ReadFiledPack(
        self, request: pb.ReadFiledPackRequest, context: Context
    ) -> AsyncIterator[pb.ReadFiledPackResponse]:
        principal = await self._callers.identify(context)
        archive = await self._reports.filed_pack(principal, _Filed.parse(month=request.month).month)
        for part in chunks(pb.ReadFiledPackResponse, archive):
            yield part
