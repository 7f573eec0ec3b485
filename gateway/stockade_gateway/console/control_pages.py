"""The controls, each one's exceptions with their records, and the packs."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from stockade_evidence.controls.control import MAX_LISTED_EXCEPTIONS
from stockade_evidence.entry import Json
from stockade_gateway.audit.log import AuditLog
from stockade_gateway.console import paging
from stockade_gateway.console.assessments import Assessments
from stockade_gateway.console.audit_pages import Records
from stockade_gateway.console.forms import Filled, Search, Span, filled
from stockade_gateway.console.loading import Part, from_log, patiently
from stockade_gateway.console.paging import Paged
from stockade_gateway.console.rendering import page
from stockade_gateway.console.viewers import Viewers, router_of
from stockade_gateway.core.principal import Principal
from stockade_gateway.evidence.reports import EvidenceReports
from stockade_gateway.evidence.routes import download
from stockade_services.errors import NotFound

PACKS_SHOWN = 12


class ExceptionSearch(Span, Search):
    pass


def _period(found: Part[Json]) -> str:
    """For links: the exact period, which an open end would not give twice."""
    return urlencode({edge: found.value[edge] for edge in ("from", "to")}) if found.value else ""


def _control(assessment: Json, control_id: str) -> Json:
    for control in assessment["controls"]:
        if control["id"] == control_id:
            return dict(control)
    raise NotFound("There is no such control.")


@dataclass
class ControlPages:
    _viewers: Viewers
    _log: AuditLog
    _reports: EvidenceReports
    _assessments: Assessments
    _records: Records

    def routes(self) -> APIRouter:
        return router_of(
            {
                "/controls": self.controls,
                "/controls/{control_id}": self.control,
                "/controls/{control_id}/{number:int}": self.exception,
                "/pack": self.pack,
                "/packs/{month}": self.filed_pack,
            }
        )

    async def controls(self, request: Request) -> Response:
        viewer, form = await self._viewers.auditor(request), filled(request, Span)
        if not form.value:
            return _overview(request, form, Part())
        found, filed = await asyncio.gather(
            self._assessments.get(viewer, form.value, fresh=True),
            from_log(self._log, lambda: self._reports.filed(viewer)),
        )
        packs = paging.numbered(request, (filed.value or [])[::-1], "packs", PACKS_SHOWN)
        return _overview(request, form, found, filed=Part(None if filed.error else packs, filed.error))

    async def control(self, request: Request, control_id: str) -> Response:
        viewer, form = await self._viewers.auditor(request), filled(request, ExceptionSearch)
        found: Part[Json] = await self._assessments.get(viewer, form.value) if form.value else Part()
        form.blame("from", found)
        control, listed = found.value and _control(found.value, control_id), None
        if control and (search := form.value):
            if search.q:
                numbered = enumerate(control["exceptions"], 1)
                matches = [one | {"number": n} for n, one in numbered if search.finds(*one.values())]
                listed = paging.numbered(request, matches)
            else:
                places = paging.places(request, control["exception_count"])
                found, listed = await self._at(viewer, found, control_id, places)
        values = {"control": control, "listed": listed, "period": _period(found)}
        return page(request, "control", form.status(found), form=form, found=found, **values)

    async def exception(self, request: Request, control_id: str, number: int) -> Response:
        viewer, form = await self._viewers.auditor(request), filled(request, Span)
        found: Part[Json] = await self._assessments.get(viewer, form.value) if form.value else Part()
        control, item, record = found.value and _control(found.value, control_id), None, None
        if control:
            wanted = [number - 1] if 1 <= number <= control["exception_count"] else []
            found, listed = await self._at(viewer, found, control_id, Paged(wanted, "", {}))
            if found.value and not listed.rows:
                raise NotFound("This control has no such exception in this period.")
            if (item := next(iter(listed.rows), None)) and item["event_id"]:
                record = await self._records.find(viewer, item["event_id"])
        values = {"control": control, "item": item, "record": record, "period": _period(found)}
        return page(request, "exception", form.status(found), form=form, found=found, **values)

    async def _at(
        self, viewer: Principal, found: Part[Json], control_id: str, places: Paged[int]
    ) -> tuple[Part[Json], Paged[Json]]:
        """An assessment lists a thousand exceptions of a control. Later ones take another."""
        skip = places.rows[0] // MAX_LISTED_EXCEPTIONS * MAX_LISTED_EXCEPTIONS if places.rows else 0
        if skip and found.value:
            found = await self._assessments.get(viewer, Span.model_validate(found.value), skip)
        listed = _control(found.value, control_id)["exceptions"] if found.value else []
        rows = [listed[at - skip] | {"number": at + 1} for at in places.rows if at - skip < len(listed)]
        return found, Paged(rows, places.caption, places.links)

    async def pack(self, request: Request) -> Response:
        viewer, form = await self._viewers.auditor(request), filled(request, Span)
        if not (span := form.value):
            return _overview(request, form, Part())
        made = await patiently(self._log, lambda: self._reports.pack(viewer, span.start, span.end))
        if made.value is None:
            return _overview(request, form, Part(error=made.error))
        last = span.end and span.end - timedelta(milliseconds=1)
        days = f"-{span.start:%Y-%m-%d}-to-{last:%Y-%m-%d}" if span.start and last else ""
        return download(made.value, f"evidence{days}")

    async def filed_pack(self, request: Request, month: str) -> Response:
        viewer = await self._viewers.auditor(request)
        read = await patiently(self._log, lambda: self._reports.filed_pack(viewer, month))
        if read.error:
            raise read.error
        return download(read.value or b"", f"evidence-{month}")


def _overview(request: Request, form: Filled[Span], found: Part[Json], **values: object) -> Response:
    form.blame("from", found)
    return page(
        request, "controls", form.status(found), form=form, found=found, period=_period(found), **values
    )
