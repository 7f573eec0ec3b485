"""RetentionService."""

from stockade_auditd.auditd import Auditd
from stockade_auditd.records import log_of
from stockade_auditd.retention.holds import Hold, Holds
from stockade_protos.audit.v1 import retention_pb2 as pb
from stockade_protos.audit.v1.retention_pb2_grpc import (
    RetentionServiceServicer,
)
from stockade_services.serving import Context


class RetentionServicer(RetentionServiceServicer):
    def __init__(self, auditd: Auditd) -> None:
        self._days = auditd.settings.retention_days.by_class()
        self._holds = Holds(auditd)

    async def GetRetention(
        self, request: pb.GetRetentionRequest, context: Context
    ) -> pb.GetRetentionResponse:
        holds = await self._holds.in_force(log_of(request.caller.tenant))
        return pb.GetRetentionResponse(days=self._days, holds=map(_message, holds))

    async def PlaceHold(self, request: pb.PlaceHoldRequest, context: Context) -> pb.PlaceHoldResponse:
        hold = await self._holds.place(request.caller, request.resource_id, request.reason)
        return pb.PlaceHoldResponse(hold=_message(hold))

    async def ReleaseHold(self, request: pb.ReleaseHoldRequest, context: Context) -> pb.ReleaseHoldResponse:
        await self._holds.release(request.caller, request.id)
        return pb.ReleaseHoldResponse()


def _message(hold: Hold) -> pb.Hold:
    message = pb.Hold(id=hold.id, resource_id=hold.resource_id, reason=hold.reason, placed_by=hold.placed_by)
    message.placed_at.FromMilliseconds(hold.placed_ms)
    return message
