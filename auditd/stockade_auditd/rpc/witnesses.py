"""WitnessService."""

from collections.abc import AsyncIterator

from stockade_auditd.auditd import Auditd
from stockade_auditd.records import log_of
from stockade_auditd.witnesses.witnesses import Witnesses
from stockade_evidence.errors import VerificationError
from stockade_evidence.witnessing.checking import Cosigned
from stockade_evidence.witnessing.cosignature import WitnessKey
from stockade_evidence.witnessing.protocol import key_for_witnesses
from stockade_protos.audit.v1 import witness_pb2 as pb
from stockade_protos.audit.v1.witness_pb2_grpc import WitnessServiceServicer
from stockade_services.errors import InvalidArgument
from stockade_services.serving import Context


class WitnessServicer(WitnessServiceServicer):
    def __init__(self, auditd: Auditd, witnesses: Witnesses) -> None:
        self._notary = auditd.notary
        self._witnesses = witnesses

    async def ListWitnesses(
        self, request: pb.ListWitnessesRequest, context: Context
    ) -> pb.ListWitnessesResponse:
        log = log_of(request.caller.tenant)
        origin = self._notary.origin(log)
        asked = (each.key for each in self._witnesses.submitters if each.follows(log))
        found = {str(key): pb.Witness(key=str(key), configured=True) for key in asked}
        for row in await self._witnesses.kept.newest(origin):
            witness = found.setdefault(row.key, pb.Witness(key=row.key))
            witness.size = row.size
            witness.heard_at.FromMilliseconds(row.stored_ms)
        log_key = key_for_witnesses(origin, (await self._notary.chain()).keys)
        return pb.ListWitnessesResponse(origin=origin, log_key=str(log_key), witnesses=found.values())

    async def AddCosignature(
        self, request: pb.AddCosignatureRequest, context: Context
    ) -> pb.AddCosignatureResponse:
        try:
            key = WitnessKey.parse(request.key)
        except VerificationError as error:
            raise InvalidArgument(f"The witness's key is not accepted: {error}.") from None
        await self._witnesses.kept.add(log_of(request.caller.tenant), key, request.checkpoint)
        return pb.AddCosignatureResponse()

    async def ListCosignatures(
        self, request: pb.ListCosignaturesRequest, context: Context
    ) -> AsyncIterator[pb.ListCosignaturesResponse]:
        async for page in self._witnesses.kept.pages(self._notary.origin(log_of(request.caller.tenant))):
            yield pb.ListCosignaturesResponse(lines=b"".join(Cosigned(row.note).line() for row in page))
