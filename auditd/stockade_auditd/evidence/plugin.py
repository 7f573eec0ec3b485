"""The evidence service, and the monthly filing."""

import json
from collections.abc import AsyncIterator, Iterator
from datetime import UTC

from stockade_auditd.auditd import Auditd
from stockade_auditd.evidence.evidence import Evidence
from stockade_auditd.evidence.pack import SAMPLE_SIZE
from stockade_auditd.evidence.settings import EvidenceSettings
from stockade_protos.audit.v1 import evidence_pb2 as pb
from stockade_protos.audit.v1 import evidence_pb2_grpc
from stockade_services.announcement import service_started
from stockade_services.serving import Context, Server

FILING_SECONDS = 3600
CHUNK_BYTES = 1 << 20


def _chunks(data: bytes) -> Iterator[bytes]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


class EvidenceServicer(evidence_pb2_grpc.EvidenceServiceServicer):
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence

    async def Assess(self, request: pb.AssessRequest, context: Context) -> AsyncIterator[pb.AssessResponse]:
        start, end = request.start.ToDatetime(UTC), request.end.ToDatetime(UTC)
        for chunk in _chunks(
            json.dumps(await self._evidence.assessment(request.caller, start, end)).encode()
        ):
            yield pb.AssessResponse(chunk=chunk)

    async def MakePack(
        self, request: pb.MakePackRequest, context: Context
    ) -> AsyncIterator[pb.MakePackResponse]:
        start, end = request.start.ToDatetime(UTC), request.end.ToDatetime(UTC)
        count = request.sample_size or SAMPLE_SIZE
        for chunk in _chunks(
            await self._evidence.pack(request.caller, start, end, count=count, seed=request.seed)
        ):
            yield pb.MakePackResponse(chunk=chunk)

    async def ListFiledPacks(
        self, request: pb.ListFiledPacksRequest, context: Context
    ) -> pb.ListFiledPacksResponse:
        return pb.ListFiledPacksResponse(
            packs=[pb.FiledPack(**row) for row in await self._evidence.filed(request.caller)]
        )

    async def ReadFiledPack(
        self, request: pb.ReadFiledPackRequest, context: Context
    ) -> AsyncIterator[pb.ReadFiledPackResponse]:
        for chunk in _chunks(await self._evidence.filed_pack(request.caller, request.month)):
            yield pb.ReadFiledPackResponse(chunk=chunk)


def install(auditd: Auditd, server: Server) -> None:
    settings = EvidenceSettings.load(auditd.settings.home)
    evidence = Evidence(auditd, settings)
    evidence_pb2_grpc.add_EvidenceServiceServicer_to_server(EvidenceServicer(evidence), server.grpc)
    auditd.tasks.spawn(auditd.appender.record(service_started(auditd.settings)), name="announce")
    if settings.file_monthly:
        auditd.tasks.every(FILING_SECONDS, evidence.file_due, name="file-packs")
