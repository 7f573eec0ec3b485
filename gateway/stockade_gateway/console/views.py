"""The console's pages. Each asks for the scope that the same data needs in the API."""

import json
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, BeforeValidator, Field

from stockade_gateway.apps.views import AppViews
from stockade_gateway.audit.log import AuditLog
from stockade_gateway.console.rendering import ROOT, PageRoute, Viewer, page
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.databases.lifecycle import Databases
from stockade_gateway.evidence.reports import EvidenceReports
from stockade_gateway.evidence.routes import Month, download
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.dependencies import GatewayDep
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.requests import Filter
from stockade_gateway.templates.findings import Findings
from stockade_gateway.templates.registry import Registry
from stockade_gateway.templates.views import Finding, Generation
from stockade_guest.images.official import BUILDER
from stockade_protos.audit.v1 import log_pb2

router = APIRouter(prefix=ROOT, route_class=PageRoute, include_in_schema=False)

PAGE_ROWS = 100
DENIALS_CHARTED = 2000

Text = Annotated[str, Field(max_length=256), BeforeValidator(str.strip)]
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


async def _newest(gateway: Gateway, viewer: Principal, search: Search, most: int) -> list[dict[str, Any]]:
    log = gateway.use(AuditLog)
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


@router.get("/sandboxes")
async def sandboxes_page(request: Request, gateway: GatewayDep, viewer: Viewer, after: Text = "") -> Response:
    await gateway.use(Authenticator).authorize(viewer, Scope.SANDBOXES)
    rows = await gateway.use(Catalog).find(viewer, Filter(after=after or None, limit=PAGE_ROWS + 1))
    return page(request, "sandboxes", sandboxes=rows[:PAGE_ROWS], more=len(rows) > PAGE_ROWS)


@router.get("/apps")
async def apps_page(request: Request, gateway: GatewayDep, viewer: Viewer) -> Response:
    await gateway.use(Authenticator).authorize(viewer, Scope.SANDBOXES)
    apps = await gateway.use(AppViews).find(viewer, str(request.base_url))
    return page(request, "apps", apps=apps)


@router.get("/databases")
async def databases_page(request: Request, gateway: GatewayDep, viewer: Viewer) -> Response:
    await gateway.use(Authenticator).authorize(viewer, Scope.SANDBOXES)
    return page(request, "databases", databases=await gateway.use(Databases).find(viewer))


@router.get("/events")
async def events_page(
    request: Request, gateway: GatewayDep, viewer: Viewer, search: Annotated[Search, Query()]
) -> Response:
    events = await _newest(gateway, viewer, search, PAGE_ROWS + 1)
    older = None
    if len(events) > PAGE_ROWS:
        older = request.url.include_query_params(before=events[PAGE_ROWS - 1]["log"]["index"]).query
    return page(request, "events", events=events[:PAGE_ROWS], search=search, older=older)


@router.get("/trace")
async def trace_page(request: Request, gateway: GatewayDep, viewer: Viewer, id: Text = "") -> Response:
    log = gateway.use(AuditLog)
    caller = (await log.reader(viewer)).caller
    trace = (
        json.loads((await log.entries.Trace(log_pb2.TraceRequest(caller=caller, id=id))).document)
        if id
        else None
    )
    return page(request, "trace", trace=trace, wanted=id)


@router.get("/egress")
async def egress_page(request: Request, gateway: GatewayDep, viewer: Viewer) -> Response:
    denials = await _newest(gateway, viewer, Search(event="egress.denied"), DENIALS_CHARTED)
    totals: dict[str, Counter[str]] = {"destination": Counter(), "rule": Counter()}
    for denial in denials:
        for name, total in totals.items():
            total[str(denial["details"].get(name))] += denial["details"].get("count", 1)
    top = {name: dict(total.most_common(10)) for name, total in totals.items()}
    return page(request, "egress", denials=denials[:PAGE_ROWS], charted=len(denials), top=top)


@router.get("/images")
async def images_page(request: Request, gateway: GatewayDep, viewer: Viewer) -> Response:
    templates = await gateway.use(Registry).templates(viewer)
    stored = [
        row for name, rows in templates.items() if name != BUILDER for row in rows if not row.removed_at
    ]
    names = {row.id: row.template for row in stored}
    findings = [Finding.of(row, names[row.generation]) for row in await gateway.use(Findings).of(list(names))]
    return page(
        request,
        "images",
        generations=[Generation.of(row) for row in stored],
        findings=[finding.model_dump(mode="json") for finding in findings[:PAGE_ROWS]],
        severities=Counter(finding.severity for finding in findings),
    )


@router.get("/controls")
async def controls_page(
    request: Request, gateway: GatewayDep, viewer: Viewer, days: Annotated[Days, Query()]
) -> Response:
    reports = gateway.use(EvidenceReports)
    assessment = json.loads(await reports.assessment(viewer, *days.span))
    return page(request, "controls", assessment=assessment, days=days, filed=await reports.filed(viewer))


@router.get("/pack")
async def pack_download(gateway: GatewayDep, viewer: Viewer, days: Annotated[Days, Query()]) -> Response:
    return download(await gateway.use(EvidenceReports).pack(viewer, *days.span), "evidence")


@router.get("/packs/{month}")
async def filed_pack_download(gateway: GatewayDep, viewer: Viewer, month: Month) -> Response:
    return download(await gateway.use(EvidenceReports).filed_pack(viewer, month), f"evidence-{month}")
