"""EvidenceService."""

from collections.abc import AsyncIterator

from stockade_auditd.evidence.evidence import SAMPLE_SIZE, Evidence
from stockade_auditd.evidence.filing import Filing, chunks
from stockade_auditd.rpc.log import time_of
from stockade_protos.audit.v1 import evidence_pb2 as pb
from stockade_protos.audit.v1.evidence_pb2_grpc import EvidenceServiceServicer
from stockade_services.serving import Context


class EvidenceServicer(EvidenceServiceServicer):
    def __init__(self, evidence: Evidence, filing: Filing) -> None:
        self._evidence = evidence
        self._filing = filing

    async def Assess(self, request: pb.AssessRequest, context: Context) -> AsyncIterator[pb.AssessResponse]:
        start, end = time_of(request.start), time_of(request.end)
        async with self._evidence.assessment(request.caller, start, end, request.skip_exceptions) as path:
            for chunk in chunks(path):
                yield pb.AssessResponse(chunk=chunk)

    async def MakePack(
        self, request: pb.MakePackRequest, context: Context
    ) -> AsyncIterator[pb.MakePackResponse]:
        start, end = time_of(request.start), time_of(request.end)
        count = request.sample_size or SAMPLE_SIZE
        async with self._evidence.pack(request.caller, start, end, count=count, seed=request.seed) as path:
            for chunk in chunks(path):
                yield pb.MakePackResponse(chunk=chunk)

    async def ListFiledPacks(
        self, request: pb.ListFiledPacksRequest, context: Context
    ) -> pb.ListFiledPacksResponse:
        filed = await self._filing.filed(request.caller)
        return pb.ListFiledPacksResponse(packs=[pb.FiledPack(**row) for row in filed])

    async def ReadFiledPack(
        self, request: pb.ReadFiledPackRequest, context: Context
    ) -> AsyncIterator[pb.ReadFiledPackResponse]:
        async for chunk in self._filing.read(request.caller, request.month):
            yield pb.ReadFiledPackResponse(chunk=chunk)
