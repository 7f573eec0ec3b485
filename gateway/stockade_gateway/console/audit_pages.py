"""Pages about the log and the evidence. Each asks for the scope that the same data needs in the API."""

import json
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, BeforeValidator, Field

from stockade_gateway.audit.log import AuditLog
from stockade_gateway.console.rendering import PAGE_ROWS, ROOT, PageRoute, Text, page, signed_in
from stockade_gateway.console.sessions import ConsoleSessions
from stockade_gateway.core.principal import Principal
from stockade_gateway.evidence.reports import EvidenceReports
from stockade_gateway.evidence.routes import Month, download
from stockade_protos.audit.v1 import log_pb2

DENIALS_CHARTED = 2000

Day = Annotated[Annotated[date, Field(lt=date.max)] | None, BeforeValidator(lambda value: value or None)]


class Days(BaseModel):
    first: Day = None
    last: Day = None

    @property
    def span(self) -> tuple[datetime | None, datetime | None]:
        start = datetime.combine(self.first, time(), UTC) if self.first else None
        return start, datetime.combine(self.last + timedelta(days=1), time(), UTC) if self.last else None


class Search(Days):
    event: Text = ""
    resource: Text = ""
    actor: Text = ""
    before: int | None = Field(None, ge=0, le=1 << 53)


async def _newest(log: AuditLog, viewer: Principal, search: Search, most: int) -> list[dict[str, Any]]:
    where = log_pb2.EventFilter(
        resource_id=search.resource, events=search.event.split(), actor_id=search.actor
    )
    for edge, moment in zip((where.from_time, where.to_time), search.span, strict=True):
        if moment:
            edge.FromDatetime(moment)
    caller = (await log.reader(viewer)).caller
    request = log_pb2.ListEventsRequest(
        caller=caller, filter=where, after=search.before, limit=most, newest_first=True
    )
    return [
        json.loads(line)
        async for reply in log.entries.ListEvents(request)
        for line in reply.lines.splitlines()
    ]


def routes(sessions: ConsoleSessions, log: AuditLog, reports: EvidenceReports) -> APIRouter:
    router = APIRouter(prefix=ROOT, route_class=PageRoute, include_in_schema=False)
    Viewer = Annotated[Principal, Depends(signed_in(sessions))]

    @router.get("/events")
    async def events_page(request: Request, viewer: Viewer, search: Annotated[Search, Query()]) -> Response:
        events = await _newest(log, viewer, search, PAGE_ROWS + 1)
        older = None
        if len(events) > PAGE_ROWS:
            older = request.url.include_query_params(before=events[PAGE_ROWS - 1]["log"]["index"]).query
        return page(request, "events", events=events[:PAGE_ROWS], search=search, older=older)

    @router.get("/trace")
    async def trace_page(request: Request, viewer: Viewer, id: Text = "") -> Response:
        caller = (await log.reader(viewer)).caller
        trace = (
            json.loads((await log.entries.Trace(log_pb2.TraceRequest(caller=caller, id=id))).document)
            if id
            else None
        )
        return page(request, "trace", trace=trace, wanted=id)

    @router.get("/egress")
    async def egress_page(request: Request, viewer: Viewer) -> Response:
        denials = await _newest(log, viewer, Search(event="egress.denied"), DENIALS_CHARTED)
        totals: dict[str, Counter[str]] = {"destination": Counter(), "rule": Counter()}
        for denial in denials:
            for name, total in totals.items():
                total[str(denial["details"].get(name))] += denial["details"].get("count", 1)
        top = {name: dict(total.most_common(10)) for name, total in totals.items()}
        return page(request, "egress", denials=denials[:PAGE_ROWS], charted=len(denials), top=top)

    @router.get("/controls")
    async def controls_page(request: Request, viewer: Viewer, days: Annotated[Days, Query()]) -> Response:
        assessment = json.loads(await reports.assessment(viewer, *days.span))
        return page(request, "controls", assessment=assessment, days=days, filed=await reports.filed(viewer))

    @router.get("/pack")
    async def pack_download(viewer: Viewer, days: Annotated[Days, Query()]) -> Response:
        return download(await reports.pack(viewer, *days.span), "evidence")

    @router.get("/packs/{month}")
    async def filed_pack_download(viewer: Viewer, month: Month) -> Response:
        return download(await reports.filed_pack(viewer, month), f"evidence-{month}")

    return router
