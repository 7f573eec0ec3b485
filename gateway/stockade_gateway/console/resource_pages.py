"""Apps, databases, images and their findings."""

from collections import Counter
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from stockade_gateway.apps.views import AppViews
from stockade_gateway.console import paging
from stockade_gateway.console.forms import Search, filled
from stockade_gateway.console.loading import load
from stockade_gateway.console.rendering import Text, page
from stockade_gateway.console.viewers import Viewers, router_of
from stockade_gateway.core.principal import Principal
from stockade_gateway.databases.grants import Grants
from stockade_gateway.databases.lifecycle import Databases
from stockade_gateway.grants.administration import AccessGrants, GrantFilter
from stockade_gateway.templates.findings import Findings
from stockade_gateway.templates.model import GenerationInfo
from stockade_gateway.templates.registry import Registry
from stockade_gateway.templates.views import Generation
from stockade_guest.images.official import BUILDER


class ByStatus(Search):
    status: Text = ""

    def keeps(self, status: str, *texts: object) -> bool:
        return self.status in ("", status) and self.finds(*texts)


class FindingSearch(ByStatus):
    severity: Text = ""


@dataclass
class ResourcePages:
    _viewers: Viewers
    _apps: AppViews
    _databases: Databases
    _grants: Grants
    _access: AccessGrants
    _registry: Registry
    _findings: Findings

    def routes(self) -> APIRouter:
        return router_of(
            {
                "/apps": self.apps,
                "/databases": self.databases,
                "/databases/{database_id}": self.database,
                "/images": self.images,
                "/findings": self.findings,
            }
        )

    async def apps(self, request: Request) -> Response:
        viewer, form = await self._viewers.sandbox_user(request), filled(request, ByStatus)
        apps = await self._apps.find(viewer, str(request.base_url))
        kept = [app for app in apps if form.value and form.value.keeps(app.status, app.id, app.name)]
        found, statuses = paging.numbered(request, kept), {app.status for app in apps}
        return page(request, "apps", form.status(), form=form, found=found, statuses=statuses)

    async def databases(self, request: Request) -> Response:
        viewer, form = await self._viewers.sandbox_user(request), filled(request, ByStatus)
        databases = await self._databases.find(viewer)
        kept = [one for one in databases if form.value and form.value.keeps(one.status, one.id, one.label)]
        found, statuses = paging.numbered(request, kept), {one.status for one in databases}
        return page(request, "databases", form.status(), form=form, found=found, statuses=statuses)

    async def database(self, request: Request, database_id: str) -> Response:
        viewer = await self._viewers.sandbox_user(request)
        # From the list, which never unseals a password.
        found = next((one for one in await self._databases.find(viewer) if one.id == database_id), None)
        if found is None:
            return page(request, "error", 404, message="This org has no such database.", missing=database_id)
        grants = await load(self._grants.find(viewer, found.id), "The gateway's database")
        reaching = None if grants.error else paging.numbered(request, grants.value or [], "grants")
        users = await self._access.find(viewer, GrantFilter(resource=f"database:{found.id}"))
        listed = {"reaching": reaching, "users": paging.numbered(request, users, "users")}
        return page(request, "database", database=found, grants=grants, **listed)

    async def images(self, request: Request) -> Response:
        viewer, form = await self._viewers.anyone(request), filled(request, ByStatus)
        rows = await self._generations(viewer)
        # One that has left storage is shown only to whoever asks for it by its id.
        kept = [
            row
            for row in rows
            if form.value and form.value.keeps(row.state, row.id, row.template)
            if not row.removed_at or form.value.q == row.id
        ]
        shown = paging.numbered(request, kept)
        counts = Counter(one.generation for one in await self._findings.of([row.id for row in shown.rows]))
        found = paging.Paged([Generation.of(row) for row in shown.rows], shown.caption, shown.links)
        states = {row.state for row in rows}
        return page(request, "images", form.status(), form=form, found=found, states=states, counts=counts)

    async def findings(self, request: Request) -> Response:
        viewer, form = await self._viewers.anyone(request), filled(request, FindingSearch)
        names = {row.id: row.template for row in await self._generations(viewer) if not row.removed_at}
        findings = await self._findings.of(list(names))
        kept = [
            one
            for one in findings
            if form.value and form.value.severity in ("", one.severity)
            if form.value.keeps(
                one.status, one.advisory, one.aliases, one.package, one.generation, names[one.generation]
            )
        ]
        return page(
            request,
            "findings",
            form.status(),
            form=form,
            found=paging.numbered(request, kept),
            names=names,
            severities=Counter(one.severity for one in findings),
            statuses={one.status for one in findings},
        )

    async def _generations(self, viewer: Principal) -> list[GenerationInfo]:
        """Of each template, the newest first."""
        templates = await self._registry.templates(viewer)
        return [row for name, rows in templates.items() if name != BUILDER for row in reversed(rows)]
