"""LogService."""

import json
from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import UTC, datetime

from google.protobuf.timestamp_pb2 import Timestamp

from stockade_auditd.auditd import Auditd
from stockade_auditd.export import export
from stockade_auditd.locating import locate
from stockade_auditd.ocsf import to_ocsf
from stockade_auditd.reading import Filter, event_names
from stockade_auditd.records import log_of, tenant_of
from stockade_auditd.sampling import sample
from stockade_auditd.signing import Signed
from stockade_auditd.tracing import trace
from stockade_evidence.checkpoint import InclusionProof
from stockade_evidence.entry import PLATFORM_LOG, Json, canonical
from stockade_protos.audit.v1 import log_pb2 as pb
from stockade_protos.audit.v1.log_pb2_grpc import LogServiceServicer
from stockade_services.errors import InvalidArgument, NotFound
from stockade_services.serving import Context

MESSAGE_BYTES = 1 << 20
MAX_PATTERNS = 100
MAX_WORD_LENGTH = 256
_LAST_INDEX = (1 << 62) - 1


class LogServicer(LogServiceServicer):
    def __init__(self, auditd: Auditd) -> None:
        self._auditd = auditd

    async def ListEvents(
        self, request: pb.ListEventsRequest, context: Context
    ) -> AsyncIterator[pb.ListEventsResponse]:
        pages = self._auditd.reader.pages(
            log_of(request.caller.tenant),
            _filter(request.filter),
            after=min(request.after, _LAST_INDEX) if request.HasField("after") else None,
            limit=request.limit + 1 if request.limit else None,  # One more shows whether the list goes on.
            newest_first=request.newest_first,
        )
        left, last = request.limit or _LAST_INDEX, 0
        async for page in pages:
            shown = page[:left]
            lines = (canonical(to_ocsf(s.parsed())) + b"\n" if request.ocsf else s.line() for s in shown)
            for chunk in _chunks(lines):
                yield pb.ListEventsResponse(lines=chunk)
            left, last = left - len(shown), shown[-1].idx if shown else last
            if len(shown) < len(page):
                yield pb.ListEventsResponse(next_after=last)

    async def Export(self, request: pb.ExportRequest, context: Context) -> AsyncIterator[pb.ExportResponse]:
        async for part in export(self._auditd, log_of(request.caller.tenant)):
            if isinstance(part, Signed):
                yield pb.ExportResponse(head=_head(part))
            else:
                for chunk in _chunks(stored.line() for stored in part):
                    yield pb.ExportResponse(lines=chunk)

    async def GetCheckpoint(
        self, request: pb.GetCheckpointRequest, context: Context
    ) -> pb.GetCheckpointResponse:
        signed = await self._auditd.notary.checkpoint(log_of(request.caller.tenant))
        return pb.GetCheckpointResponse(head=_head(signed))

    async def ProveInclusion(
        self, request: pb.ProveInclusionRequest, context: Context
    ) -> pb.ProveInclusionResponse:
        log = log_of(request.caller.tenant)
        stored = await self._auditd.reader.by_event_id(log, request.event_id)
        if stored is None:
            raise NotFound(f"The log has no event with the id {request.event_id[:80]!r}.")
        signed = await self._auditd.notary.checkpoint(log)
        proofs = await self._auditd.trees.inclusion(log, [stored.idx], signed.checkpoint.size)
        proof = InclusionProof(stored.idx, tuple(proofs[stored.idx]), signed.note)
        return pb.ProveInclusionResponse(line=stored.line(), proof=str(proof))

    async def ProveConsistency(
        self, request: pb.ProveConsistencyRequest, context: Context
    ) -> pb.ProveConsistencyResponse:
        log = log_of(request.caller.tenant)
        hashes = await self._auditd.trees.consistency(log, request.old_size, request.new_size)
        return pb.ProveConsistencyResponse(hashes=hashes)

    async def Trace(self, request: pb.TraceRequest, context: Context) -> pb.TraceResponse:
        document = await trace(self._auditd, log_of(request.caller.tenant), request.id)
        return pb.TraceResponse(document=_encode(document))

    async def Locate(self, request: pb.LocateRequest, context: Context) -> pb.LocateResponse:
        found = await locate(self._auditd.reader, log_of(request.caller.tenant), request.id)
        if found is None:
            raise NotFound(f"The log has no event with the id {request.id[:80]!r}.")
        line = found.stored.line() if found.stored else b""
        return pb.LocateResponse(org_id=tenant_of(found.log).org_id, line=line)

    async def Sample(self, request: pb.SampleRequest, context: Context) -> pb.SampleResponse:
        document = await sample(
            self._auditd,
            log_of(request.caller.tenant),
            time_of(request.from_time),
            time_of(request.to_time),
            request.count,
            request.seed,
            request.checkpoint,
        )
        return pb.SampleResponse(document=_encode(document))

    async def RotateKeys(self, request: pb.RotateKeysRequest, context: Context) -> pb.RotateKeysResponse:
        await self._auditd.notary.rotate(request.caller)
        return pb.RotateKeysResponse(head=_head(await self._auditd.notary.checkpoint(PLATFORM_LOG)))


def _filter(given: pb.EventFilter) -> Filter:
    events = event_names(given.events)
    if len(events) + len(given.retention_classes) > MAX_PATTERNS:
        raise InvalidArgument(f"A search takes at most {MAX_PATTERNS} event names and classes.")
    words = (given.actor_id, given.outcome, given.reason, given.destination, given.text)
    if max(map(len, words)) > MAX_WORD_LENGTH:
        raise InvalidArgument(f"Each field of a search has at most {MAX_WORD_LENGTH} characters.")
    start = time_of(given.from_time) if given.HasField("from_time") else None
    end = time_of(given.to_time) if given.HasField("to_time") else None
    if start and end and start >= end:
        raise InvalidArgument("The range must start before it ends. Swap `from` and `to`, or widen it.")
    return Filter(
        resource_id=given.resource_id,
        request_id=given.request_id,
        actor=given.actor_id,
        outcome=given.outcome,
        reason=given.reason,
        destination=given.destination,
        text=given.text,
        events=events,
        classes=[name for name in given.retention_classes if name],
        start=start,
        end=end,
    )


def time_of(stamp: Timestamp) -> datetime:
    try:
        return stamp.ToDatetime(UTC)
    except ValueError:
        raise InvalidArgument("A time must lie between the years 1 and 9999.") from None


def _head(signed: Signed) -> pb.SignedHead:
    return pb.SignedHead(
        checkpoint=signed.note, keys=map(str, signed.chain.keys), rotations=signed.chain.rotations
    )


def _encode(document: Json) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def _chunks(lines: Iterable[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for line in lines:
        chunk += line
        if len(chunk) >= MESSAGE_BYTES:
            yield bytes(chunk)
            chunk.clear()
    if chunk:
        yield bytes(chunk)
