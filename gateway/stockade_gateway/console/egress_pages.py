"""What sandboxes were denied, why, and what would allow it."""

import asyncio
from collections import Counter
from dataclasses import dataclass, replace

from fastapi import APIRouter, Request, Response

from stockade_evidence.entry import Json
from stockade_gateway.audit.log import AuditLog
from stockade_gateway.console import paging
from stockade_gateway.console.forms import Span, filled
from stockade_gateway.console.loading import Part, from_log
from stockade_gateway.console.paging import PAGE_ROWS, Paged
from stockade_gateway.console.rendering import Text, page
from stockade_gateway.console.viewers import Viewers, router_of
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.egress.policies import Policies
from stockade_gateway.egress.remedies import DENYING_RULES, remedy
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_protos.audit.v1.log_pb2 import EventFilter

DENIED = "egress.denied"
DENIALS_CHARTED = 2000


class DenialSearch(Span):
    destination: Text = ""
    sandbox: Text = ""
    rule: Text = ""

    @property
    def filter(self) -> EventFilter:
        # The table shows a destination with its port, and people paste that.
        name = self.destination.partition(":")[0] if self.destination.count(":") == 1 else self.destination
        return self.bounding(
            EventFilter(events=[DENIED], resource_id=self.sandbox, destination=name, reason=self.rule)
        )


@dataclass
class Denials:
    _log: AuditLog
    _policies: Policies
    _catalog: Catalog

    async def page(
        self, request: Request, viewer: Principal, where: EventFilter, name: str, size: int
    ) -> Paged[Json]:
        """The denials among `where`, each with its `remedy`."""
        where.events[:] = [DENIED]
        shown = await paging.events(request, self._log, viewer, where, name, size)
        ceiling = (await self._policies.settings(viewer)).ceiling
        rows = await self._catalog.rows(list({event["resource"]["id"] for event in shown.rows}))
        living = {row.id: row.id for row in rows.values() if not row.ended}
        explained = [
            event
            | {
                "remedy": remedy(
                    event["details"], viewer.org_slug, ceiling, living.get(event["resource"]["id"])
                )
            }
            for event in shown.rows
        ]
        return replace(shown, rows=explained)

    async def totals(self, viewer: Principal, where: EventFilter) -> Json:
        found = await self._log.page(viewer, where, DENIALS_CHARTED)
        destinations, rules = Counter[str](), Counter[str]()
        for facts in (event["details"] for event in found.events):
            destinations[facts["destination"]] += facts["count"]
            rules[DENYING_RULES.get(facts["rule"], facts["rule"])] += facts["count"]
        return {
            "destinations": dict(destinations.most_common(6)),
            "rules": dict(rules.most_common(6)),
            "newest": None if found.next_after is None else len(found.events),
        }


@dataclass
class EgressPages:
    _viewers: Viewers
    _log: AuditLog
    _denials: Denials

    def routes(self) -> APIRouter:
        return router_of({"/egress": self.egress})

    async def egress(self, request: Request) -> Response:
        viewer, form = await self._viewers.auditor(request, Scope.SANDBOXES), filled(request, DenialSearch)
        found: Part[Paged[Json]] = Part()
        totals: Part[Json] = Part()
        if (search := form.value) and not viewer.is_operator:
            found, totals = await asyncio.gather(
                from_log(
                    self._log, lambda: self._denials.page(request, viewer, search.filter, "before", PAGE_ROWS)
                ),
                from_log(self._log, lambda: self._denials.totals(viewer, search.filter)),
            )
        return page(
            request, "egress", form.status(found), form=form, found=found, totals=totals, rules=DENYING_RULES
        )
