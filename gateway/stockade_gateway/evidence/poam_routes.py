"""/v1/evidence: the POA&M, its deviations, and the access review."""

from typing import Annotated

from fastapi import APIRouter, Path, Response
from pydantic import Field

from stockade_evidence.poam.terms import Decision, Kind, Progress, Severity
from stockade_gateway.audit.log import AuditLog
from stockade_gateway.audit.routes import Id, Time
from stockade_gateway.core.bodies import Body
from stockade_gateway.evidence.documents import AccessReview, Deviation, Poam
from stockade_gateway.evidence.reports import DEADLINE_SECONDS, window
from stockade_gateway.evidence.routes import End, Start
from stockade_gateway.identity.dependencies import AnyKey
from stockade_protos.audit.v1 import poam_pb2 as pb

Name = Annotated[str, Field(max_length=200, description="A person's name, which stays in the log for good.")]
Text = Annotated[str, Field(max_length=4000)]


class PoamEdit(Body):
    ids: list[Id] = Field(min_length=1, max_length=1000)
    owner: Name | None = None
    status: Progress | None = None
    plan: Text | None = None
    planned_at: Time | None = None


class NewDeviation(Body):
    item: Id
    kind: Kind
    by: Name
    reason: Text
    expires_at: Time
    adjusted_severity: Severity | None = Field(None, description="Only for a risk adjustment.")


class NewDecision(Body):
    decision: Decision
    by: Name
    reason: Text = ""


def _json(document: bytes, status: int = 200) -> Response:
    return Response(document, status, media_type="application/json")


def routes(log: AuditLog) -> APIRouter:
    router = APIRouter(prefix="/v1/evidence", tags=["evidence"])

    @router.get("/poam", response_model=Poam)
    async def get_poam(principal: AnyKey, start: Start = None, end: End = None) -> Response:
        """Each finding and failed control, with its dates, owner, status and deviations."""
        first, last = window(start, end)
        request = pb.GetPoamRequest(caller=(await log.reader(principal)).caller, start=first, end=last)
        parts = log.poam.GetPoam(request, timeout=DEADLINE_SECONDS)
        return _json(b"".join([part.chunk async for part in parts]))

    @router.patch("/poam", status_code=204)
    async def edit_poam(principal: AnyKey, body: PoamEdit) -> None:
        """Record who owns some items, and what is planned. Only records close an item."""
        request = pb.EditItemsRequest(caller=await log.administrator(principal), **body.model_dump())
        await log.poam.EditItems(request, timeout=DEADLINE_SECONDS)

    @router.post("/deviations", status_code=201, response_model=Deviation)
    async def request_deviation(principal: AnyKey, body: NewDeviation) -> Response:
        """Ask for a deviation. It has no effect until someone else approves it."""
        request = pb.RequestDeviationRequest(caller=await log.administrator(principal), **body.model_dump())
        return _json((await log.poam.RequestDeviation(request, timeout=DEADLINE_SECONDS)).document, 201)

    @router.post("/deviations/{deviation_id}/decisions", response_model=Deviation)
    async def decide_deviation(
        principal: AnyKey, deviation_id: Annotated[str, Path(max_length=256)], body: NewDecision
    ) -> Response:
        """Approve, reject or withdraw a deviation. None changes a control's result."""
        caller = await log.administrator(principal)
        request = pb.DecideDeviationRequest(caller=caller, id=deviation_id, **body.model_dump())
        return _json((await log.poam.DecideDeviation(request)).document)

    @router.get("/access", response_model=AccessReview)
    async def review_access(principal: AnyKey, start: Start = None, end: End = None) -> Response:
        """Every key and operator, with its scopes, who made it and its last use."""
        first, last = window(start, end)
        request = pb.ReviewAccessRequest(caller=(await log.reader(principal)).caller, start=first, end=last)
        parts = log.poam.ReviewAccess(request, timeout=DEADLINE_SECONDS)
        return _json(b"".join([part.chunk async for part in parts]))

    return router
