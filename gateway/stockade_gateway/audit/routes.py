"""/v1/audit: events, exports, checkpoints, proofs, traces and samples."""

import base64
import json
from collections.abc import AsyncIterable, AsyncIterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import AfterValidator, BaseModel, Field

from stockade_gateway.audit.documents import LogEntry, Sample, Trace
from stockade_gateway.audit.log import AuditLog
from stockade_gateway.core.bodies import Body
from stockade_gateway.core.principal import Principal
from stockade_gateway.http.paging import MAX_LIMIT
from stockade_gateway.http.sse import Stream
from stockade_gateway.identity.dependencies import AnyKey, Operator
from stockade_protos.audit.v1 import log_pb2 as pb

JSON_LINES = "application/x-ndjson"
MAX_PAGE_BYTES = 16 << 20
LINES: dict[int | str, dict[str, Any]] = {200: {"description": "JSON Lines.", "content": {JSON_LINES: {}}}}


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("this time is outside the years 1 to 9999") from None


Time = Annotated[datetime, AfterValidator(_in_utc)]
Size = Annotated[int, Query(ge=1, le=1 << 53)]
Id = Annotated[str, Field(max_length=256)]


class Search(BaseModel, extra="forbid"):
    resource: Id = Field("", description="A resource's id.")
    event: list[Id] = Field([], max_length=50, description="Names, or prefixes such as `sandbox.*`.")
    request: Id = Field("", description="A request's id.")
    actor: Id = Field("", description="An actor's id, name or address.")
    outcome: Literal["", "started", "completed", "failed", "denied"] = ""
    reason: Id = Field("", description="The outcome's, such as a denial's rule or an alert's kind.")
    destination: Id = Field("", description="Part of an egress event's destination.")
    text: Id = Field("", description="Text that stands anywhere in the event.")
    start: Time | None = Field(None, alias="from", description="Inclusive. UTC unless it says otherwise.")
    end: Time | None = Field(None, alias="to", description="Exclusive.")
    retention: list[Literal["all", "security-audit", "egress", "metrics", "http-request", "permanent"]] = (
        Field(
            [],
            max_length=10,
            description="Metrics and HTTP requests are left out unless this or `event` asks.",
        )
    )
    order: Literal["oldest", "newest"] = "oldest"
    format: Literal["stockade", "ocsf"] = "stockade"
    limit: int | None = Field(None, ge=1, le=MAX_LIMIT, description="By default, everything.")
    cursor: int | None = Field(None, ge=0, le=1 << 53, description="Continue past this `log.index`.")


class SignedHead(BaseModel):
    checkpoint: str = Field(description="A C2SP signed checkpoint.")
    keys: list[str] = Field(description="The present public keys. Trust them only if you had them already.")
    rotations: list[str] = Field(description="The notes by which earlier keys named their successors.")

    @classmethod
    def of(cls, head: pb.SignedHead) -> "SignedHead":
        return cls(checkpoint=head.checkpoint, keys=list(head.keys), rotations=list(head.rotations))


class Inclusion(BaseModel):
    entry: LogEntry
    proof: str = Field(description="In the format c2sp.org/tlog-proof@v1.")


class Consistency(BaseModel):
    hashes: list[str] = Field(description="An RFC 9162 consistency proof, in base64.")


class NewSample(Body):
    start: Time = Field(alias="from")
    end: Time = Field(alias="to", description="Exclusive.")
    count: int = Field(25, ge=1, le=1000, strict=True)
    seed: str = Field(min_length=1, max_length=1000)
    checkpoint: str = Field(
        "", max_length=1 << 16, description="Pins the population. By default a fresh one."
    )


async def streamed(chunks: AsyncIterable[bytes]) -> Stream:
    """Waits for the first chunk, so that a refusal still gets its status. A later failure aborts."""
    remaining = aiter(chunks)
    first = await anext(remaining, b"")

    async def body() -> AsyncIterator[bytes]:
        yield first
        async for chunk in remaining:
            yield chunk

    return Stream(body(), media_type=JSON_LINES)


async def _page(replies: AsyncIterable[pb.ListEventsResponse]) -> tuple[bytes, int | None]:
    """A page is held until its `Link` is known, so one of very large events ends early."""
    lines, cursor = bytearray(), None
    async for reply in replies:
        lines += reply.lines
        if reply.HasField("next_after"):
            cursor = reply.next_after
        elif len(lines) > MAX_PAGE_BYTES:
            last = json.loads(reply.lines.splitlines()[-1])
            return bytes(lines), last.get("unmapped", last)["log"]["index"]
    return bytes(lines), cursor


def routes(log: AuditLog) -> APIRouter:
    router = APIRouter(prefix="/v1/audit", tags=["audit"])

    async def as_reader(principal: AnyKey) -> Principal:
        return await log.reader(principal)

    Reader = Annotated[Principal, Depends(as_reader)]

    @router.get("/events", response_class=Stream, responses=LINES)
    async def list_events(reader: Reader, search: Annotated[Search, Query()], request: Request) -> Response:
        """Stream the events that match, in the order of the log."""
        replies = log.entries.ListEvents(
            pb.ListEventsRequest(
                caller=reader.caller,
                filter=pb.EventFilter(
                    resource_id=search.resource,
                    events=search.event,
                    request_id=search.request,
                    actor_id=search.actor,
                    outcome=search.outcome,
                    reason=search.reason,
                    destination=search.destination,
                    text=search.text,
                    from_time=search.start,  # type: ignore[arg-type]  # protobuf takes a datetime.
                    to_time=search.end,  # type: ignore[arg-type]
                    retention_classes=search.retention,
                ),
                after=search.cursor,
                limit=search.limit or 0,
                newest_first=search.order == "newest",
                ocsf=search.format == "ocsf",
            )
        )
        if search.limit is None:
            return await streamed(reply.lines async for reply in replies)
        page, cursor = await _page(replies)
        link = f'<{router.prefix}/events?{request.url.include_query_params(cursor=cursor).query}>; rel="next"'
        return Response(page, media_type=JSON_LINES, headers={} if cursor is None else {"Link": link})

    @router.get("/export", response_class=Stream, responses=LINES)
    async def export_log(reader: Reader) -> Response:
        """Stream every entry. The last line is the checkpoint that covers them, as `/checkpoint` gives it."""
        return await streamed(
            SignedHead.of(part.head).model_dump_json().encode() + b"\n"
            if part.HasField("head")
            else part.lines
            async for part in await log.export(reader)
        )

    @router.get("/checkpoint")
    async def get_checkpoint(reader: Reader) -> SignedHead:
        """Sign the log as it stands."""
        return SignedHead.of(
            (await log.entries.GetCheckpoint(pb.GetCheckpointRequest(caller=reader.caller))).head
        )

    @router.get("/events/{event_id}/proof", response_model=Inclusion)
    async def prove_inclusion(reader: Reader, event_id: str) -> Response:
        """Prove that one event is in the log."""
        reply = await log.entries.ProveInclusion(
            pb.ProveInclusionRequest(caller=reader.caller, event_id=event_id)
        )
        return JSONResponse({"entry": json.loads(reply.line), "proof": reply.proof})

    @router.get("/consistency")
    async def prove_consistency(reader: Reader, old_size: Size, new_size: Size) -> Consistency:
        """Prove that the log at one size extends the log at a smaller one."""
        request = pb.ProveConsistencyRequest(caller=reader.caller, old_size=old_size, new_size=new_size)
        reply = await log.entries.ProveConsistency(request)
        return Consistency(hashes=[base64.b64encode(digest).decode() for digest in reply.hashes])

    @router.get("/traces/{id}", response_model=Trace)
    async def trace_execution(reader: Reader, id: str) -> Response:
        """Reconstruct one execution from a sandbox, snapshot, request or event id, with proofs."""
        reply = await log.entries.Trace(pb.TraceRequest(caller=reader.caller, id=id))
        return Response(reply.document, media_type="application/json")

    @router.post("/samples", response_model=Sample)
    async def draw_sample(reader: Reader, body: NewSample) -> Response:
        """Draw executions. The same window, checkpoint and seed give the same sample."""
        request = pb.SampleRequest(
            caller=reader.caller, count=body.count, seed=body.seed, checkpoint=body.checkpoint
        )
        request.from_time.FromDatetime(body.start)
        request.to_time.FromDatetime(body.end)
        reply = await log.entries.Sample(request, timeout=280)
        return Response(reply.document, media_type="application/json")

    @router.post("/keys/rotate")
    async def rotate_keys(operator: Operator) -> SignedHead:
        """Replace the signing keys of every log. The old keys sign a note that names the new."""
        return SignedHead.of(
            (await log.entries.RotateKeys(pb.RotateKeysRequest(caller=operator.caller))).head
        )

    return router
