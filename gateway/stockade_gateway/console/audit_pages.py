"""The log: a search of its events, one record, and the trace of an execution."""

import json
from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from stockade_evidence.entry import Json
from stockade_gateway.audit.log import AuditLog
from stockade_gateway.console import paging
from stockade_gateway.console.forms import Span, filled
from stockade_gateway.console.loading import Part, from_log
from stockade_gateway.console.paging import Paged
from stockade_gateway.console.rendering import Text, page
from stockade_gateway.console.viewers import Viewers, router_of
from stockade_gateway.core.principal import Principal
from stockade_gateway.identity.orgs import Orgs
from stockade_protos.audit.v1 import log_pb2


class EventSearch(Span):
    event: Text = ""
    resource: Text = ""
    actor: Text = ""
    outcome: Literal["", "started", "completed", "failed", "denied"] = ""
    text: Text = ""

    @property
    def filter(self) -> log_pb2.EventFilter:
        return self.bounding(
            log_pb2.EventFilter(
                events=[self.event],
                resource_id=self.resource,
                actor_id=self.actor,
                outcome=self.outcome,
                text=self.text,
            )
        )


class Wanted(BaseModel):
    id: Text = ""


@dataclass(frozen=True)
class Record:
    org: str
    """Whose log it is in. Empty for the platform's."""
    entry: Json | None
    """None if this viewer may not read it."""


@dataclass
class Records:
    _log: AuditLog
    _orgs: Orgs

    async def find(self, viewer: Principal, wanted: str) -> Part[Record]:
        return await from_log(self._log, lambda: self._locate(viewer, wanted))

    async def _locate(self, viewer: Principal, wanted: str) -> Record:
        found = await self._log.entries.Locate(log_pb2.LocateRequest(caller=viewer.caller, id=wanted))
        org = (await self._orgs.system(found.org_id)).org_slug
        return Record(org, json.loads(found.line) if found.line else None)


@dataclass
class AuditPages:
    _viewers: Viewers
    _log: AuditLog
    _records: Records

    def routes(self) -> APIRouter:
        return router_of({"/events": self.events, "/events/{event_id}": self.event, "/trace": self.trace})

    async def events(self, request: Request) -> Response:
        viewer, form = await self._viewers.auditor(request), filled(request, EventSearch)
        found: Part[Paged[Json]] = Part()
        if search := form.value:
            found = await from_log(
                self._log, lambda: paging.events(request, self._log, viewer, search.filter)
            )
            form.blame("event", found)
        return page(request, "events", form.status(found), form=form, found=found)

    async def event(self, request: Request, event_id: str) -> Response:
        record = await self._records.find(await self._viewers.auditor(request), event_id)
        return page(request, "event", record.error.http_status if record.error else 200, record=record)

    async def trace(self, request: Request) -> Response:
        viewer, form = await self._viewers.auditor(request), filled(request, Wanted)
        found: Part[Json] = Part()
        if wanted := form.value and form.value.id:
            found = await from_log(self._log, lambda: self._trace(viewer, wanted))
            if found.error and found.error.code == "in_another_log":
                return page(request, "trace", form=form, record=await self._records.find(viewer, wanted))
            form.blame("id", found)
        timeline = paging.numbered(request, found.value["events"] if found.value else [])
        return page(request, "trace", form.status(found), form=form, found=found, timeline=timeline)

    async def _trace(self, viewer: Principal, wanted: str) -> Json:
        reply = await self._log.entries.Trace(log_pb2.TraceRequest(caller=viewer.caller, id=wanted))
        document: Json = json.loads(reply.document)
        return document
