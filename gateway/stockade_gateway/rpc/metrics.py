"""The public MetricsService."""

from dataclasses import dataclass

from stockade_gateway.core.principal import Scope
from stockade_gateway.guests.metrics import Metrics
from stockade_gateway.rpc.authentication import Callers
from stockade_gateway.rpc.messages import message_of
from stockade_protos.gateway.v1 import metrics_pb2 as pb
from stockade_protos.gateway.v1.metrics_pb2_grpc import MetricsServiceServicer
from stockade_services.serving import Context


@dataclass
class MetricsServicer(MetricsServiceServicer):
    _callers: Callers
    _metrics: Metrics

    async def GetSandboxMetrics(
        self, request: pb.GetSandboxMetricsRequest, context: Context
    ) -> pb.GetSandboxMetricsResponse:
        principal = await self._callers.require(context, Scope.SANDBOXES)
        history = await self._metrics.history(principal, request.sandbox_id)
        return pb.GetSandboxMetricsResponse(samples=[message_of(pb.Sample, one) for one in history])
