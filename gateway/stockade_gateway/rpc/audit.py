"""The public AuditService."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from stockade_gateway.audit.log import AuditLog
from stockade_gateway.core.principal import Principal
from stockade_gateway.rpc.authentication import Callers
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

    async def _reader(self, context: Context) -> Principal:
        return await self._log.reader(await self._callers.identify(context))
