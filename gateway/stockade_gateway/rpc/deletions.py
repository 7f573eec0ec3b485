"""The public DeletionService."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from google.protobuf.json_format import ParseDict

from stockade_gateway.deletions.receipts import Receipt, Receipts
from stockade_gateway.deletions.termination import OrgTermination
from stockade_gateway.rpc.authentication import Callers
from stockade_protos.gateway.v1 import deletion_pb2 as pb
from stockade_protos.gateway.v1.deletion_pb2_grpc import DeletionServiceServicer
from stockade_services.serving import Context


@dataclass
class DeletionServicer(DeletionServiceServicer):
    _callers: Callers
    _receipts: Receipts
    _termination: OrgTermination

    async def GetDeletion(self, request: pb.GetDeletionRequest, context: Context) -> pb.GetDeletionResponse:
        receipt = await self._receipts.get(await self._callers.identify(context), request.id)
        return pb.GetDeletionResponse(receipt=_message(receipt))

    async def ListDeletions(
        self, request: pb.ListDeletionsRequest, context: Context
    ) -> AsyncIterator[pb.ListDeletionsResponse]:
        principal = await self._callers.identify(context)
        found = await self._receipts.find(
            principal, request.resource_id or None, "pending" if request.pending_only else None
        )
        for receipt in found:
            yield pb.ListDeletionsResponse(receipt=_message(receipt))

    async def TerminateOrg(
        self, request: pb.TerminateOrgRequest, context: Context
    ) -> pb.TerminateOrgResponse:
        receipt = await self._termination.terminate(await self._callers.require(context, None), request.org)
        return pb.TerminateOrgResponse(receipt=_message(receipt))


def _message(receipt: Receipt) -> pb.DeletionReceipt:
    return ParseDict(receipt.model_dump(mode="json"), pb.DeletionReceipt())
