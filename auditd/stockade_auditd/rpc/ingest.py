"""IngestService."""

import re

from stockade_auditd.appending import MAX_BATCH_EVENTS, Appender
from stockade_evidence.entry import OWN_PRODUCER
from stockade_protos.audit.v1.ingest_pb2 import AppendRequest, AppendResponse
from stockade_protos.audit.v1.ingest_pb2_grpc import IngestServiceServicer
from stockade_services.errors import InvalidArgument, TooLarge
from stockade_services.serving import Context

_PRODUCER = re.compile(r"[\w./-]{1,128}", re.ASCII)


class IngestServicer(IngestServiceServicer):
    def __init__(self, appender: Appender) -> None:
        self._appender = appender

    async def Append(self, request: AppendRequest, context: Context) -> AppendResponse:
        if request.producer == OWN_PRODUCER or not _PRODUCER.fullmatch(request.producer):
            raise InvalidArgument(f"{request.producer[:80]!r} cannot name a producer. Use SERVICE/OUTBOX.")
        if len(request.events) > MAX_BATCH_EVENTS:
            raise TooLarge(f"One call appends at most {MAX_BATCH_EVENTS} events. Send smaller batches.")
        await self._appender.submit(request.producer, [(e.sequence, e.event) for e in request.events])
        return AppendResponse()
