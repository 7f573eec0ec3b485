"""The list of sandboxes, living and ended, and the page of each."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import AfterValidator, BaseModel

from stockade_evidence.entry import Json
from stockade_evidence.trace import CREATED, POLICY_EVENTS
from stockade_gateway.audit.log import AuditLog
from stockade_gateway.console import paging
from stockade_gateway.console.egress_pages import Denials
from stockade_gateway.console.formats import ENDINGS, amount, size
from stockade_gateway.console.forms import filled
from stockade_gateway.console.loading import Part, from_log, load
from stockade_gateway.console.paging import PAGE_ROWS, SECTION_ROWS, Paged
from stockade_gateway.console.plots import Plot
from stockade_gateway.console.rendering import Text, go_to, page
from stockade_gateway.console.viewers import Viewers, router_of
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.egress.policies import Policies
from stockade_gateway.egress.sandboxes import view_of
from stockade_gateway.guests.metrics import Metrics, Sample
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_gateway.sandboxes.requests import STATUSES, Filter
from stockade_protos.audit.v1.log_pb2 import EventFilter
from stockade_services.errors import InvalidArgument, NotFound

READINGS_PLOTTED = 360
ENDS_SEARCHED = 1000


def _a_state(name: str) -> str:
    if name not in STATUSES:
        raise ValueError("Choose one from the list.")
    return name


class SandboxSearch(BaseModel):
    label: Text = ""
    state: Annotated[str, AfterValidator(_a_state)] = "all"
    ending: Text = ""
    template: Text = ""

    @property
    def filter(self) -> Filter:
        """`a=1, b=2` asks for both labels. Text with no `=` is looked for in labels and ids."""
        pairs = self.label.split(",")
        if not all("=" in pair for pair in pairs):
            pairs = [self.label] if "=" in self.label else []
        return Filter(
            STATUSES[self.state],
            self.template,
            {name.strip(): value.strip() for name, _, value in (pair.partition("=") for pair in pairs)},
            end_reason=self.ending,
            text="" if pairs else self.label,
            newest_first=True,
        )


@dataclass
class SandboxPages:
    _viewers: Viewers
    _catalog: Catalog
    _metrics: Metrics
    _log: AuditLog
    _denials: Denials
    _policies: Policies

    def routes(self) -> APIRouter:
        return router_of({"/sandboxes": self.sandboxes, "/sandboxes/{sandbox_id}": self.sandbox})

    async def sandboxes(self, request: Request) -> Response:
        viewer, form = await self._viewers.sandbox_user(request), filled(request, SandboxSearch)
        found: Part[Paged[SandboxInfo]] = Part()
        if form.value:
            found = await load(self._find(request, viewer, form.value.filter), "The gateway's database")
        return page(
            request, "sandboxes", form.status(found), form=form, found=found, states=STATUSES, endings=ENDINGS
        )

    async def _find(self, request: Request, viewer: Principal, wanted: Filter) -> Paged[SandboxInfo]:
        wanted = replace(wanted, after=request.query_params.get("before"), limit=PAGE_ROWS + 1)
        rows = await self._catalog.find(viewer, wanted)
        older = rows[PAGE_ROWS - 1].id if len(rows) > PAGE_ROWS else None
        return paging.newest_first(request, rows[:PAGE_ROWS], older)

    async def sandbox(self, request: Request, sandbox_id: str) -> Response:
        """The right to use a sandbox is enough for these of its records, without who acted."""
        viewer = await self._viewers.auditor(request, also=Scope.SANDBOXES)
        if Scope.SANDBOXES not in viewer.scopes and sandbox_id.isalnum():
            return go_to(f"/trace?id={sandbox_id}")
        try:
            row = await self._catalog.get(await self._viewers.sandbox_user(request), sandbox_id, ended=True)
        except NotFound:
            return page(request, "error", 404, message="This org has no such sandbox.", missing=sandbox_id)
        about, log = EventFilter(resource_id=row.id), self._log
        commands, policies, denials, readings = await asyncio.gather(
            from_log(log, lambda: self._commands(request, viewer, row.id)),
            from_log(log, lambda: self._policies_of(request, viewer, row.id)),
            from_log(log, lambda: self._denials.page(request, viewer, about, "denials", SECTION_ROWS)),
            self._readings(viewer, row),
        )
        samples = readings.value or []
        return page(
            request,
            "sandbox",
            sandbox=row,
            egress=view_of(row.settings),
            commands=commands,
            policies=policies,
            denials=denials,
            readings=readings,
            plots=_plots(row, samples) if len(samples) > 2 else [],
        )

    async def _commands(self, request: Request, viewer: Principal, sandbox_id: str) -> Paged[Json]:
        """Each start, with the record of its end if there is one."""
        starts = EventFilter(resource_id=sandbox_id, events=["sandbox.exec_started"])
        shown = await paging.events(request, self._log, viewer, starts, "commands", SECTION_ROWS)
        wanted = {start["details"]["process_id"] for start in shown.rows}
        ends: dict[str, Json] = {}
        where = EventFilter(resource_id=sandbox_id, events=["sandbox.exec"])
        after = shown.rows[-1]["log"]["index"] if shown.rows else None
        while after is not None and not wanted <= ends.keys():
            found = await self._log.page(viewer, where, ENDS_SEARCHED, after, newest_first=False)
            ends |= {key: end for end in found.events if (key := end["details"]["process_id"]) in wanted}
            after = found.next_after
        rows = [{"start": start, "end": ends.get(start["details"]["process_id"])} for start in shown.rows]
        return replace(shown, rows=rows)

    async def _policies_of(self, request: Request, viewer: Principal, sandbox_id: str) -> Paged[Json]:
        """A start only names its policy. Entries are in the record that follows it, or in that policy."""
        where = EventFilter(resource_id=sandbox_id, events=[CREATED, *POLICY_EVENTS])
        shown = await paging.events(request, self._log, viewer, where, "policies", SECTION_ROWS)
        rows: list[Json] = []
        for event in shown.rows:
            if label := event["details"].get("egress_policy"):
                rows.append(event["details"] | {"label": label, "event": event})
            elif (label := event.get("isolation", {}).get("egress_policy")) and not (
                rows
                and rows[-1]["label"] == label
                and rows[-1]["event"]["event"] == "sandbox.egress_assigned"
            ):
                rows.append(await self._saved(viewer, label) | {"label": label, "event": event})
        return replace(shown, rows=rows)

    async def _saved(self, viewer: Principal, label: str) -> Json:
        mode, _, reference = label.partition(":")
        name, _, version = reference.partition("@")
        named = {"mode": mode, "policy": name or mode, "policy_version": version}
        try:
            policy = await self._policies.get(viewer, reference or mode)
        except (NotFound, InvalidArgument):
            return named
        return named | {"allow": [entry.destination for entry in policy.allow], "secrets": policy.secrets}

    async def _readings(self, viewer: Principal, row: SandboxInfo) -> Part[list[Sample]]:
        """Those of each minute from the log, and then the host's own, which are closer together."""
        where = EventFilter(resource_id=row.id, events=["sandbox.metrics"])
        logged, live = await asyncio.gather(
            from_log(self._log, lambda: self._log.page(viewer, where, READINGS_PLOTTED)),
            load(self._live(viewer, row), "Its host"),
        )
        recent = live.value or []
        earlier = [
            Sample(**event["details"], at=datetime.fromisoformat(event["occurred_at"]), cpu_percent=None)
            for event in reversed(logged.value.events if logged.value else [])
        ]
        earlier = [sample for sample in earlier if not recent or sample.at < recent[0].at]
        return Part([*earlier, *recent], live.error or logged.error)

    async def _live(self, viewer: Principal, row: SandboxInfo) -> list[Sample]:
        return [] if row.ended else await self._metrics.history(viewer, row.id)


def _plots(row: SandboxInfo, samples: Sequence[Sample]) -> list[Plot]:
    def per_second(*counters: str) -> list[tuple[datetime, float]]:
        """Counters start again when a sandbox wakes."""
        return [
            (
                later.at,
                max(0, sum(getattr(later, name) - getattr(earlier, name) for name in counters))
                / max((later.at - earlier.at).total_seconds(), 0.001),
            )
            for earlier, later in pairwise(samples)
        ]

    def rate(count: float) -> str:
        return f"{size(count)}/s"

    busy = [(at, min(100, used / 10 / row.cpu)) for at, used in per_second("cpu_ms")]
    return [
        Plot("Processor", busy, lambda share: f"{amount(share)}%", 100),
        Plot("Memory", [(one.at, one.memory_bytes) for one in samples], size, row.memory_mb << 20),
        Plot("Disk reads and writes", per_second("disk_read_bytes", "disk_written_bytes"), rate),
        Plot("Network", per_second("network_sent_bytes", "network_received_bytes"), rate),
    ]
