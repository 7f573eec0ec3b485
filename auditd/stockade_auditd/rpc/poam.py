"""PoamService."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator

from stockade_auditd.evidence.evidence import Evidence
from stockade_auditd.poam.editing import Poam
from stockade_auditd.records import log_of
from stockade_auditd.rpc.log import MESSAGE_BYTES, time_of
from stockade_evidence.entry import Json, format_time
from stockade_protos.audit.v1 import poam_pb2 as pb
from stockade_protos.audit.v1.poam_pb2_grpc import PoamServiceServicer
from stockade_services.serving import Context


class PoamServicer(PoamServiceServicer):
    def __init__(self, poam: Poam, evidence: Evidence) -> None:
        self._poam = poam
        self._evidence = evidence

    async def GetPoam(
        self, request: pb.GetPoamRequest, context: Context
    ) -> AsyncIterator[pb.GetPoamResponse]:
        found = await self._poam.of(request.caller, time_of(request.start), time_of(request.end))
        for chunk in _chunks(found):
            yield pb.GetPoamResponse(chunk=chunk)

    async def EditItems(self, request: pb.EditItemsRequest, context: Context) -> pb.EditItemsResponse:
        given = {field.name: value for field, value in request.ListFields()}
        changes: Json = {name: given[name] for name in ("owner", "status", "plan") if name in given}
        if request.HasField("planned_at"):
            changes["planned_at"] = format_time(time_of(request.planned_at))
        await self._poam.edit(request.caller, list(request.ids), changes)
        return pb.EditItemsResponse()

    async def RequestDeviation(
        self, request: pb.RequestDeviationRequest, context: Context
    ) -> pb.RequestDeviationResponse:
        asked = (request.item, request.kind, request.by, request.reason, time_of(request.expires_at))
        made = await self._poam.request(request.caller, *asked, request.adjusted_severity)
        return pb.RequestDeviationResponse(document=json.dumps(made).encode())

    async def DecideDeviation(
        self, request: pb.DecideDeviationRequest, context: Context
    ) -> pb.DecideDeviationResponse:
        made = await self._poam.decide(
            request.caller, request.id, request.decision, request.by, request.reason
        )
        return pb.DecideDeviationResponse(document=json.dumps(made).encode())

    async def ReviewAccess(
        self, request: pb.ReviewAccessRequest, context: Context
    ) -> AsyncIterator[pb.ReviewAccessResponse]:
        await self._evidence.key_use.record(log_of(request.caller.tenant))
        async with self._evidence.assessment(
            request.caller, time_of(request.start), time_of(request.end)
        ) as path:
            found = await asyncio.to_thread(lambda: json.loads(path.read_bytes()))
        for chunk in _chunks({name: found[name] for name in ("scope", "from", "to", "access_review")}):
            yield pb.ReviewAccessResponse(chunk=chunk)


def _chunks(document: Json) -> Iterator[bytes]:
    data = json.dumps(document).encode()
    return (data[at : at + MESSAGE_BYTES] for at in range(0, len(data), MESSAGE_BYTES))
