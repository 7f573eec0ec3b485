"""What there is and how much of it is taken: an org's usage, and the operators' hosts."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from stockade_evidence.entry import Json
from stockade_gateway.audit.log import AuditLog
from stockade_gateway.console import paging
from stockade_gateway.console.formats import amount, mib
from stockade_gateway.console.forms import Search, filled
from stockade_gateway.console.loading import Part, from_log, load
from stockade_gateway.console.paging import SECTION_ROWS
from stockade_gateway.console.plots import Plot
from stockade_gateway.console.rendering import Text, page
from stockade_gateway.console.viewers import Viewers, router_of
from stockade_gateway.core.jobs import Jobs
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.hosts.health_routes import MOST_JOBS
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.model import OrgInfo
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.identity.usage import Usage
from stockade_gateway.sandboxes.history import History
from stockade_protos.audit.v1.log_pb2 import EventFilter
from stockade_services.health import problems

STARTS_READ = 1000
_PERIODS = {
    "24 hours": (24, timedelta(hours=1)),
    "7 days": (28, timedelta(hours=6)),
    "30 days": (30, timedelta(days=1)),
    "90 days": (90, timedelta(days=1)),
}


class UsageSearch(BaseModel):
    org: Text = ""
    last: Literal["24 hours", "7 days", "30 days", "90 days"] = "7 days"


@dataclass
class UsagePages:
    _viewers: Viewers
    _orgs: Orgs
    _usage: Usage
    _history: History

    def routes(self) -> APIRouter:
        return router_of({"/usage": self.usage})

    async def usage(self, request: Request) -> Response:
        """An org sees its own. An operator chooses an org."""
        viewer, form = await self._viewers.anyone(request), filled(request, UsageSearch)
        slugs = {org.slug: org.slug for org in await self._orgs.all()} if viewer.is_operator else {}
        found: Part[Json] = Part()
        if form.value and (wanted := (form.value.org or next(iter(slugs), "")) if slugs else viewer.org_id):
            found = await load(self._measure(wanted, form.value.last), "The gateway's database")
            form.blame("org", found)
        return page(
            request, "usage", form.status(found), form=form, found=found, slugs=slugs, periods=_PERIODS
        )

    async def _measure(self, id_or_slug: str, period: str) -> Json:
        org = await self._orgs.get(id_or_slug)
        return {"org": org, "now": await self._usage.of(org.id), "plots": await self._plots(org, period)}

    async def _plots(self, org: OrgInfo, period: str) -> list[Plot]:
        count, step = _PERIODS[period]
        moment = now()
        latest = moment - (moment - datetime.fromtimestamp(0, UTC)) % step
        edges = [latest + step * ahead for ahead in range(1 - count, 2)]
        loads = list(zip(edges, await self._history.load(org.id, edges), strict=False))
        return [
            Plot(title, [(at, getattr(one, name)) for at, one in loads], shown, limit, step)
            for title, name, shown, limit in (
                ("Most sandboxes alive at once", "sandboxes", amount, org.max_sandboxes),
                ("Sandboxes created", "created", amount, None),
                ("Their vCPUs", "vcpus", amount, org.max_vcpus),
                ("Their memory", "memory_mb", mib, org.max_memory_mb),
            )
        ]


@dataclass
class HostPages:
    _viewers: Viewers
    _hosts: Hosts
    _jobs: Jobs
    _orgs: Orgs
    _log: AuditLog

    def routes(self) -> APIRouter:
        return router_of({"/hosts": self.hosts})

    async def hosts(self, request: Request) -> Response:
        viewer, form, log = await self._viewers.operator(request), filled(request, Search), self._log
        search = form.value or Search()
        await self._hosts.refresh()
        hosts = sorted(self._hosts.all(), key=lambda host: (host.connected, host.id))
        kept = [host for host in hosts if search.finds(host.id, host.info.name, host.region, host.state)]
        shown = paging.numbered(request, kept, "hosts", SECTION_ROWS)
        code = Search(q=search.q.replace(" ", "_"))  # The page shows a kind of job or alert as words.
        raised = EventFilter(events=["alert.raised"], text=code.q)
        reports, services, alerts = await asyncio.gather(
            from_log(log, lambda: self._reports(viewer, shown.rows)),
            from_log(log, lambda: self._services(request, viewer, search)),
            from_log(log, lambda: paging.events(request, log, viewer, raised, "alerts", SECTION_ROWS)),
        )
        failing = await self._jobs.failing(MOST_JOBS)
        matching = [job for job in failing if code.finds(job.kind, job.arguments, job.error, job.org_id)]
        jobs = paging.numbered(request, matching, "jobs", SECTION_ROWS)
        return page(
            request,
            "hosts",
            form.status(),
            form=form,
            hosts=hosts,
            shown=shown,
            reports=reports,
            services=services,
            alerts=alerts,
            failing=len(failing),
            jobs=replace(jobs, rows=[replace(job, arguments=json.loads(job.arguments)) for job in jobs.rows]),
            slugs={org.id: org.slug for org in await self._orgs.all(terminated=True)},
            problems=problems(),
        )

    async def _reports(self, viewer: Principal, hosts: Sequence[Host]) -> dict[str, Json]:
        """Each host's latest record of itself."""
        names = ["host.started", "host.checked"]
        pages = await asyncio.gather(
            *(self._log.page(viewer, EventFilter(resource_id=h.id, events=names), 1) for h in hosts if h.id)
        )
        return {event["resource"]["id"]: event for found in pages for event in found.events}

    async def _services(self, request: Request, viewer: Principal, search: Search) -> paging.Paged[Json]:
        """Each service's latest start."""
        starts = await self._log.page(
            viewer, EventFilter(events=["service.started"], text=search.q), STARTS_READ
        )
        latest = {event["resource"]["id"]: event for event in reversed(starts.events)}
        return paging.numbered(request, [latest[name] for name in sorted(latest)], "services", SECTION_ROWS)
