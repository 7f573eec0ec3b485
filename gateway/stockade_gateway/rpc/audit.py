"""The public AuditService."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from stockade_gateway.audit.log import AuditLog
from stockade_gateway.audit.routes import NewSample
from stockade_gateway.core.principal import Principal
from stockade_gateway.rpc.authentication import Callers
from stockade_gateway.rpc.messages import as_json, chunks
from stockade_protos.audit.v1 import log_pb2
from stockade_protos.gateway.v1 import audit_pb2 as pb
from stockade_protos.gateway.v1.audit_pb2_grpc import AuditServiceServicer
from stockade_services.serving import Context


@dataclass
class AuditServicer(AuditServiceServicer):
    _callers: Callers
    _log: AuditLog

    async def ListAuditEvents(
        self, request: pb.ListAuditEventsRequest, context: Context
    ) -> AsyncIterator[pb.ListAuditEventsResponse]:
        search = log_pb2.ListEventsRequest(
            caller=(await self._reader(context)).caller,
            filter=request.filter,
            after=request.after if request.HasField("after") else None,
            limit=request.limit,
            newest_first=request.newest_first,
            ocsf=request.ocsf,
        )
        async for reply in self._log.entries.ListEvents(search):
            next_after = reply.next_after if reply.HasField("next_after") else None
            yield pb.ListAuditEventsResponse(lines=reply.lines, next_after=next_after)

    async def ExportLog(
        self, request: pb.ExportLogRequest, context: Context
    ) -> AsyncIterator[pb.ExportLogResponse]:
        async for part in await self._log.export(await self._reader(context)):
            yield pb.ExportLogResponse(lines=part.lines, head=part.head if part.HasField("head") else None)

    async def GetLogCheckpoint(
        self, request: pb.GetLogCheckpointRequest, context: Context
    ) -> pb.GetLogCheckpointResponse:
        reader = await self._reader(context)
        reply = await self._log.entries.GetCheckpoint(log_pb2.GetCheckpointRequest(caller=reader.caller))
        return pb.GetLogCheckpointResponse(head=reply.head)

    async def TraceExecution(
        self, request: pb.TraceExecutionRequest, context: Context
    ) -> pb.TraceExecutionResponse:
        reader = await self._reader(context)
        reply = await self._log.entries.Trace(log_pb2.TraceRequest(caller=reader.caller, id=request.id))
        return pb.TraceExecutionResponse(document=reply.document)

    async def ProveInclusion(
        self, request: pb.ProveInclusionRequest, context: Context
    ) -> pb.ProveInclusionResponse:
        reader = await self._reader(context)
        call = log_pb2.ProveInclusionRequest(caller=reader.caller, event_id=request.event_id)
        reply = await self._log.entries.ProveInclusion(call)
        return pb.ProveInclusionResponse(line=reply.line, proof=reply.proof)

    async def ProveConsistency(
        self, request: pb.ProveConsistencyRequest, context: Context
    ) -> pb.ProveConsistencyResponse:
        reader = await self._reader(context)
        call = log_pb2.ProveConsistencyRequest(
            caller=reader.caller, old_size=request.old_size, new_size=request.new_size
        )
        return pb.ProveConsistencyResponse(hashes=(await self._log.entries.ProveConsistency(call)).hashes)

    async def DrawSample(
        self, request: pb.DrawSampleRequest, context: Context
    ) -> AsyncIterator[pb.DrawSampleResponse]:
        reader = await self._reader(context)
        asked = NewSample.parse(**as_json(request, start="from", end="to"))
        call = log_pb2.SampleRequest(
            caller=reader.caller,
            from_time=request.start,
            to_time=request.end,
            count=asked.count,
            seed=asked.seed,
            checkpoint=asked.checkpoint,
        )
        reply = await self._log.entries.Sample(call, timeout=280)
        for part in chunks(pb.DrawSampleResponse, reply.document):
            yield part

    async def _reader(self, context: Context) -> Principal:
        return await self._log.reader(await self._callers.identify(context))
