"""/v1/audit: witnesses and their cosignatures."""

from datetime import UTC, datetime

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from stockade_gateway.audit.log import AuditLog
from stockade_gateway.audit.routes import LINES, streamed
from stockade_gateway.core.bodies import Body
from stockade_gateway.http.sse import Stream
from stockade_gateway.identity.dependencies import AnyKey
from stockade_protos.audit.v1 import witness_pb2 as pb


class LogWitness(BaseModel):
    key: str
    configured: bool = Field(description="Whether Stockade sends it checkpoints.")
    size: int = Field(description="Of the newest checkpoint that it cosigned.")
    heard_at: datetime | None


class LogWitnesses(BaseModel):
    origin: str
    log_key: str = Field(description="With the origin, what a witness must be told of this log.")
    witnesses: list[LogWitness]


class NewCosignature(Body):
    key: str = Field(max_length=4096, description="The witness's C2SP verifier key.")
    checkpoint: str = Field(max_length=1 << 14, description="A checkpoint of this log, with its cosignature.")


def routes(log: AuditLog) -> APIRouter:
    router = APIRouter(prefix="/v1/audit", tags=["audit"])

    @router.get("/witnesses")
    async def list_witnesses(principal: AnyKey) -> LogWitnesses:
        """Who is asked to cosign this log, and who has."""
        caller = (await log.reader(principal)).caller
        reply = await log.witnesses.ListWitnesses(pb.ListWitnessesRequest(caller=caller))
        witnesses = [
            LogWitness(
                key=each.key,
                configured=each.configured,
                size=each.size,
                heard_at=each.heard_at.ToDatetime(UTC) if each.HasField("heard_at") else None,
            )
            for each in reply.witnesses
        ]
        return LogWitnesses(origin=reply.origin, log_key=reply.log_key, witnesses=witnesses)

    @router.get("/cosignatures", response_class=Stream, responses=LINES)
    async def list_cosignatures(principal: AnyKey) -> Response:
        """Stream the cosigned checkpoints that are kept."""
        request = pb.ListCosignaturesRequest(caller=(await log.reader(principal)).caller)
        return await streamed(reply.lines async for reply in log.witnesses.ListCosignatures(request))

    @router.post("/cosignatures", status_code=204)
    async def add_cosignature(principal: AnyKey, body: NewCosignature) -> None:
        """Keep your own witness's cosignature, so that exports and packs carry it."""
        caller = (await log.reader(principal)).caller
        await log.witnesses.AddCosignature(pb.AddCosignatureRequest(caller=caller, **body.model_dump()))

    return router
